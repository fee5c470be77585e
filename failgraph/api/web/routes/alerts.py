"""Where alerts go, what was sent, and the test button."""

from fastapi import Response

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import PAGE_SIZE, CurrentRequest, PageNumber
from failgraph.api.web.routing import pages


@pages.get("/alerts")
def alerts_page(request: CurrentRequest, page: PageNumber = 1) -> Response:
    listed = request.service.alerts.list(
        agent=request.agent or None, limit=PAGE_SIZE, offset=(page - 1) * PAGE_SIZE
    )
    return request.render("alerts.html", listed=listed)


@form("/alerts/test", on=alerts_page)
def test_form(request: CurrentRequest) -> Done:
    alert = request.service.alerts.test(destination=request.typed("destination") or None)
    notes = [
        f"{one.destination_name}: the test {'arrived' if one.state == 'delivered' else 'did not arrive'}."
        for one in alert.deliveries
    ]
    return Done(url("alerts"), notes)
