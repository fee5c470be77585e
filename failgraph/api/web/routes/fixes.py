"""Every fix with its state, the patterns that still need one, and the datasets that test one."""

from fastapi import Response

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import pages

_PATTERNS = 8


@pages.get("/fixes")
def fixes_page(request: CurrentRequest) -> Response:
    ledger = request.service.fixes.list(agent=request.agent or None)
    listed = request.service.patterns.list(state="active", limit=_PATTERNS, **request.scope)
    return request.render("fixes.html", ledger=ledger, listed=listed)


@pages.get("/datasets")
def datasets_page(request: CurrentRequest) -> Response:
    return request.render("datasets.html", datasets=request.service.datasets.list().datasets)


@form("/datasets/add", on=datasets_page)
def add_form(request: CurrentRequest) -> Done:
    run_ids = request.typed("run_ids").replace(",", " ").split()
    filters = {} if run_ids else request.run_filter
    question = request.typed("question") or None
    kept = request.service.datasets.add(request.typed("name"), run_ids=run_ids, question=question, **filters)
    return Done(url("datasets"), [f"{kept.name} has {kept.failed} failed and {kept.passed} passed runs."])


@form("/datasets/delete", on=datasets_page)
def delete_form(request: CurrentRequest) -> Done:
    request.service.datasets.delete(request.typed("name"))
    return Done(url("datasets"))


@pages.get("/datasets/dataset.json")
def download(request: CurrentRequest, name: str) -> Response:
    text = request.service.datasets.get(name).as_json()
    return Response(text, media_type="application/json", headers={"Content-Disposition": "attachment"})
