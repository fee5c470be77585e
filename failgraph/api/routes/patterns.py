"""Patterns and the taxonomy."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from failgraph.api.access import Reading, Writing
from failgraph.api.routes.parameters import Body, Limit, Name, Offset, Prose
from failgraph.memory.patterns import Taxonomy
from failgraph.service.patterns import EvalCases, PatternDetail, PatternPage

router = APIRouter(prefix="/api/v1", tags=["patterns"])


class PatternChange(Body):
    title: Prose | None = None
    muted: bool | None = None
    shared: bool | None = None


class Merge(Body):
    into: Name


class Split(Body):
    root_cause_ids: Annotated[list[Name], Field(min_length=1, max_length=1000)]


class NewName(Body):
    name: Prose


@router.get("/patterns")
def list_patterns(
    service: Reading,
    agent: Name | None = None,
    release: Name | None = None,
    category: Name | None = None,
    search: Name | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> PatternPage:
    """Ranked by impact."""
    return service.patterns.list(
        agent=agent, release=release, category=category, search=search, limit=limit, offset=offset
    )


@router.get("/patterns/{pattern_id}")
def get_pattern(service: Reading, pattern_id: Name) -> PatternDetail:
    """The id of a merged pattern gives the one that it went into."""
    return service.patterns.get(pattern_id)


@router.patch("/patterns/{pattern_id}")
def update_pattern(service: Writing, pattern_id: Name, body: PatternChange) -> PatternDetail:
    """Rename, mute or share."""
    return service.patterns.update(pattern_id, **dict(body))


@router.post("/patterns/{pattern_id}/merge")
def merge_pattern(service: Writing, pattern_id: Name, body: Merge) -> PatternDetail:
    return service.patterns.merge(pattern_id, body.into)


@router.post("/patterns/{pattern_id}/split")
def split_pattern(service: Writing, pattern_id: Name, body: Split) -> PatternDetail:
    """Move root causes out into a pattern of their own, which is returned."""
    return service.patterns.split(pattern_id, body.root_cause_ids)


@router.get("/patterns/{pattern_id}/export")
def export_pattern(service: Reading, pattern_id: Name, limit: Limit = 100) -> EvalCases:
    """The pattern's latest runs, cut just before the critical step."""
    return service.patterns.export(pattern_id, limit=limit)


@router.get("/taxonomy")
def get_taxonomy(service: Reading) -> Taxonomy:
    return service.patterns.taxonomy()


@router.patch("/taxonomy/{code}")
def rename_subcategory(service: Writing, code: Name, body: NewName) -> Taxonomy:
    return service.patterns.rename_subcategory(code, body.name)
