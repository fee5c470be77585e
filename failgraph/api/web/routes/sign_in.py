"""Exchange a key for a cookie, and give it back."""

import re
from urllib.parse import quote

from fastapi import Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, redirect
from failgraph.api.web.routing import KEY_COOKIE, SIGN_IN, pages
from failgraph.graph_schema import InvalidInput
from failgraph.service.operate.keys import identify

_SIGNED_IN_SECONDS = 14 * 24 * 3600
# Browsers read a backslash as a slash and drop tabs and line breaks, so any of them could hide a `//`.
_LOCAL_ADDRESS = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]*")


@pages.get(SIGN_IN)
def sign_in_page(request: CurrentRequest, next: str = "") -> Response:
    if request.caller:
        return redirect(_local(next))
    # A link from another site arrives without the strict cookie. Asking again from here brings it along.
    from_elsewhere = request.http.headers.get("sec-fetch-site") == "cross-site"
    return request.render("sign_in.html", next=_local(next), ask_again=from_elsewhere)


@pages.post(SIGN_IN)
def sign_in_form(request: CurrentRequest) -> Response:
    secret, address = request.typed("key"), _local(request.typed("next"))
    with request.noting_refusal():
        if not secret:
            raise InvalidInput("paste a key")
        response = redirect(address)
        if identify(request.runtime, secret):
            request.set_cookie(response, KEY_COOKIE, quote(secret, safe=""), max_age=_SIGNED_IN_SECONDS)
        return response
    return request.render("sign_in.html", next=address, ask_again=False)


@pages.post("/sign-out")
def sign_out_form(request: CurrentRequest) -> Response:
    response = redirect(url("sign-in", agent=None))
    request.set_cookie(response, KEY_COOKIE, "", max_age=0)
    # The answers to forms are kept for Back.
    response.headers["Clear-Site-Data"] = '"cache"'
    return response


def _local(address: str) -> str:
    return address if _LOCAL_ADDRESS.fullmatch(address) else url()
