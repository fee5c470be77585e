"""Keep runs as a dataset, and download one."""

from fastapi import APIRouter, Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import PageRoute

router = APIRouter(route_class=PageRoute)

_OFFERED_PATTERNS = 200


@router.get("/datasets")
def datasets_page(request: CurrentRequest, pattern: str = "") -> Response:
    service = request.service
    return request.render(
        "datasets.html",
        datasets=service.datasets.list().datasets,
        patterns=service.patterns.list(limit=_OFFERED_PATTERNS, **request.scope).patterns,
        chosen=pattern,
    )


@router.post("/datasets/add")
def add_form(request: CurrentRequest) -> Response:
    def add() -> str:
        name, which, datasets = request.typed("name"), request.typed("which"), request.service.datasets
        if run_ids := request.typed("run_ids").replace(",", " ").split():
            datasets.add(name, run_ids=run_ids)
        elif which in ("", "unexplained"):
            datasets.add(name, failed=True, unexplained=bool(which), **request.scope)
        else:
            datasets.add(name, pattern_id=which, **request.scope)
        return url("datasets")

    return request.change(add, retry=lambda: datasets_page(request))


@router.post("/datasets/delete")
def delete_form(request: CurrentRequest) -> Response:
    def delete() -> str:
        request.service.datasets.delete(request.typed("name"))
        return url("datasets")

    return request.change(delete, retry=lambda: datasets_page(request))


@router.get("/datasets/dataset.json")
def download(request: CurrentRequest, name: str) -> Response:
    text = request.service.datasets.get(name).as_json()
    return Response(text, media_type="application/json", headers={"Content-Disposition": "attachment"})
