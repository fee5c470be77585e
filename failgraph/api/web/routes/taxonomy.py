"""The tree of categories, sub-categories and patterns."""

from fastapi import APIRouter, Response
from pydantic import validate_call

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, Done
from failgraph.api.web.routing import PageRoute

router = APIRouter(route_class=PageRoute)


@router.get("/taxonomy")
def taxonomy_page(request: CurrentRequest) -> Response:
    return request.render("taxonomy.html", taxonomy=request.service.patterns.taxonomy(**request.scope))


@router.post("/taxonomy/{code}/rename")
def rename_subcategory_form(request: CurrentRequest, code: str) -> Response:
    def rename() -> Done:
        patterns = request.service.patterns
        names = {sub.code: sub.name for each in patterns.taxonomy().categories for sub in each.subcategories}
        request.require_unchanged(names.get(code), "the name")
        validate_call(patterns.rename_subcategory)(code, name=request.typed("name"))
        return Done(url("taxonomy"), ["Renamed."])

    return request.change(rename, retry=lambda: taxonomy_page(request))
