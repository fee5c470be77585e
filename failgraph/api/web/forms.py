"""A form that changes something: it acts once and leads to a page, or shows its own with the refusal."""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple
from urllib.parse import quote

from cachetools import LRUCache
from fastapi import Response

from failgraph.api.web.request import NOTES_COOKIE, PageRequest, redirect
from failgraph.api.web.routing import pages
from failgraph.graph_schema import one_line

_NOTES_SECONDS = 30
_LONGEST_COOKIE = 3800


class Done(NamedTuple):
    """Where a change leads, and what the page there should say about it."""

    address: str
    notes: Sequence[str] = ()
    cookies: Mapping[str, str] = {}


@dataclass
class _Sent:
    lock: threading.Lock = field(default_factory=threading.Lock)
    done: Done | None = None


_recent: LRUCache[str, _Sent] = LRUCache(1000)
"""Where recent forms led, so that a second click leads there too and changes nothing."""
_recent_lock = threading.Lock()


def form(path: str, *, on: Callable[..., Response]) -> Callable[[Callable[..., Done]], None]:
    """Add the route of a form on the page `on`, which gets those of the form's arguments that it takes."""

    def add(act: Callable[..., Done]) -> None:
        @pages.post(path, response_model=None)
        @wraps(act)
        def answer(request: PageRequest, **arguments: Any) -> Response:
            request.require_writer()
            with request.noting_refusal():
                return _lead_on(request, _once(request, lambda: act(request, **arguments)))
            taken = arguments.keys() & inspect.signature(on).parameters.keys()
            return on(request, **{name: arguments[name] for name in taken})

    return add


def _once(request: PageRequest, act: Callable[[], Done]) -> Done:
    page = request.typed("shown") or request.id
    key = request.digest((request.token, request.http.scope["path"], page, request.form.multi_items()))
    with _recent_lock:
        sent = _recent.setdefault(key, _Sent())
    with sent.lock:
        sent.done = sent.done or act()
        return sent.done


def _lead_on(request: PageRequest, done: Done) -> Response:
    response = redirect(done.address)
    if done.notes:
        # In a cookie, since any replica may serve the next page, and a link must not put words on it.
        request.set_cookie(response, NOTES_COOKIE, _packed(done.notes), _NOTES_SECONDS)
    for name, value in done.cookies.items():
        request.set_cookie(response, name, value)
    return response


def _packed(notes: Sequence[str]) -> str:
    lines = (one_line(note, 400) for note in notes)
    share = _LONGEST_COOKIE // len(notes) - 20
    # An escaped character takes up to 12 bytes.
    return quote(
        "\n".join(line if len(quote(line)) <= share else one_line(line, share // 12) for line in lines)
    )
