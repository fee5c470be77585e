"""Store trace files from the browser, after a look at what they hold."""

from collections.abc import Iterator

from fastapi import Response

from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.service.ingest.sources import read_traces
from failgraph.traces import read_uploads
from failgraph.traces.files.mapping import typed_paths
from failgraph.traces.overview import overview_of


@pages.get("/upload")
def upload_page(request: CurrentRequest) -> Response:
    return request.render("upload.html")


@pages.post("/upload")
def upload_form(request: CurrentRequest) -> Response:
    """The files are sent again to be stored, so that a preview leaves nothing on the server."""
    request.require_writer()
    with request.noting_refusal():
        if request.typed("store"):
            stored = request.service.ingest(_runs(request), wait=not request.runtime.has_worker)
            return request.render("upload.html", stored=stored)
        preview = overview_of(_runs(request), join=request.runtime.settings.join_sessions)
        return request.render("upload.html", preview=preview)
    return upload_page(request)


def _runs(request: PageRequest) -> Iterator[Run | Rejection]:
    if not (files := request.files()):
        raise InvalidInput("choose trace files or a folder")
    items = read_uploads(files, map=typed_paths(request.typed("map")))
    return read_traces(items, agent=request.typed("as_agent"), release=request.typed("as_release"))
