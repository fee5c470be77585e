"""The tree of categories, sub-categories and patterns."""

from fastapi import APIRouter, Response

from failgraph.api.web.guard import PageRoute
from failgraph.api.web.rendering import url
from failgraph.api.web.visit import CurrentVisit

router = APIRouter(route_class=PageRoute)


@router.get("/taxonomy")
def taxonomy_page(visit: CurrentVisit) -> Response:
    return visit.render("taxonomy.html", taxonomy=visit.service.patterns.taxonomy())


@router.post("/taxonomy/{code}/rename")
def rename_subcategory_form(visit: CurrentVisit, code: str) -> Response:
    def rename() -> str:
        visit.service.patterns.rename_subcategory(code, visit.typed("name"))
        return url("taxonomy", done="renamed")

    return visit.change(rename, retry=lambda: taxonomy_page(visit))
