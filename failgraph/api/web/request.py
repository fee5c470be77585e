"""One request for a page: who asks, what they typed, and how to answer."""

import hashlib
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from failgraph.api.access import Caller
from failgraph.api.web.rendering import LinkBase, link_base, templates
from failgraph.graph_schema import (
    Conflict,
    FailgraphError,
    Forbidden,
    InvalidInput,
    NotFound,
    TooLarge,
    Unauthorized,
    one_line,
)
from failgraph.graph_schema.filters import RunScope
from failgraph.service.investigate.agents import AgentSummary
from failgraph.service.local import TeamService
from failgraph.service.runtime import Runtime

TOKEN_COOKIE = "failgraph_form"
NOTES_COOKIE = "failgraph_notes"
PAGE_SIZE = 50

_REMEMBERED_FORMS = 1000
_NOTES_SECONDS = 30
_LONGEST_COOKIE = 3800


class Done(NamedTuple):
    """Where a change leads, and what the page there should say about it."""

    address: str
    notes: Sequence[str] = ()


@dataclass
class _SentForm:
    lock: threading.Lock = field(default_factory=threading.Lock)
    done: Done | str | None = None


class SentForms:
    """Where recent forms led, so that a second click leads there too and changes nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forms: OrderedDict[str, _SentForm] = OrderedDict()

    def once(self, key: str, act: Callable[[], Done | str]) -> Done:
        with self._lock:
            sent = self._forms.setdefault(key, _SentForm())
            if len(self._forms) > _REMEMBERED_FORMS:
                self._forms.popitem(last=False)
        with sent.lock:
            sent.done = sent.done or act()
            return Done(sent.done) if isinstance(sent.done, str) else sent.done


class PageRequest:
    def __init__(self, http: Request) -> None:
        self.http = http
        self.id = secrets.token_urlsafe(9)
        self.runtime: Runtime = http.app.state.runtime
        self.caller: Caller | None = http.state.caller
        self._browser = http.cookies.get(TOKEN_COOKIE, "").partition(".")[0] or secrets.token_urlsafe(24)
        self.prefix = path_prefix(self.runtime.settings.public_url)
        self.agent = http.query_params.get("agent", "")
        """The agent that the user chose, if any. Links keep it."""
        given = {
            name: [*filter(str.strip, http.query_params.getlist(name))] for name in RunScope.__annotations__
        }
        self.scope: dict[str, Any] = {
            name: values if name == "tag" else values[-1]
            for name, values in given.items()
            if values and name != "release"  # which some pages take in another sense
        }
        """The runs that the user chose to look at."""
        self.form = FormData()
        self.refusal: FailgraphError | None = None
        """Why what was typed could not be used. The page shows it beside the form."""
        self._refusal_shown = False
        link_base.set(LinkBase(self.prefix, self.scope))

    @property
    def token(self) -> str:
        """Ties a form to this browser and to its team, so that it cannot act on the next one signed in."""
        return f"{self._browser}.{self.digest(self.caller and self.caller.team)}"

    @cached_property
    def service(self) -> TeamService:
        if self.caller is None:
            raise Unauthorized("sign in first")
        return TeamService(self.runtime, self.caller.team)

    @property
    def is_tallied(self) -> bool:
        """Whether the gate and the trends, which go by agent and environment, can show this scope."""
        return self.scope.keys() <= {"agent", "environment"}

    @property
    def may_write(self) -> bool:
        return self.caller is not None and self.caller.may_write

    @cached_property
    def agents(self) -> list[AgentSummary]:
        return self.service.agents.list().agents

    def one_agent(self) -> AgentSummary:
        """The chosen agent or, with none chosen, the busiest."""
        named = [agent for agent in self.agents if self.agent in ("", agent.name)]
        if not named:
            raise NotFound(f"no agent has the name {self.agent!r}")
        return max(named, key=lambda agent: agent.runs)

    @property
    def release_names(self) -> list[str]:
        """The releases of the chosen agent, or of all. Each agent's newest come first."""
        named = [agent for agent in self.agents if self.agent in ("", agent.name)]
        return [*dict.fromkeys(release for agent in named for release in reversed(agent.releases))]

    @property
    def public_origin(self) -> str | None:
        public = urlsplit(self.runtime.settings.public_url or "")
        return f"{public.scheme}://{public.netloc}" if public.netloc else None

    @property
    def server_address(self) -> str:
        origin = f"{'https' if self.over_https else 'http'}://{self.http.url.netloc}"
        return (self.public_origin or origin) + self.prefix

    @property
    def over_https(self) -> bool:
        """A proxy that ends TLS may go unmentioned, but the browser's origin gives it away."""
        headers = self.http.headers
        schemes = (self.http.scope["scheme"], headers.get("x-forwarded-proto"), headers.get("origin"))
        return any(scheme and scheme.startswith("https") for scheme in schemes)

    def set_cookie(
        self,
        response: Response,
        name: str,
        value: str,
        max_age: int | None = None,
        samesite: Literal["strict", "lax"] = "strict",
    ) -> None:
        """Kept to our path, so that the proxy's other sites are not sent it."""
        response.set_cookie(
            name,
            value,
            max_age,
            path=self.prefix or "/",
            secure=self.over_https,
            httponly=True,
            samesite=samesite,
        )

    def typed(self, field: str) -> str:
        """Browsers send every line break as CRLF."""
        value = self.form.get(field)
        return value.replace("\r\n", "\n").strip() if isinstance(value, str) else ""

    def files(self) -> list[tuple[str, BinaryIO]]:
        uploads = [file for file in self.form.getlist("file") if isinstance(file, UploadFile)]
        return [(upload.filename, upload.file) for upload in uploads if upload.filename]

    def sent_to(self, action: str) -> bool:
        """Whether this request is that form's."""
        path = unquote(urlsplit(action).path.removeprefix(self.prefix))
        return self.http.method == "POST" and path == self.http.scope["path"]

    def kept(self, action: str, field: str, default: object = "") -> object:
        """What a field shows: what was typed, if its form is the one that was sent."""
        return self.typed(field) if self.sent_to(action) else default

    def unshown_refusal(self) -> str:
        """Given once, so that a page can show it at the top if it no longer has the form."""
        shown, self._refusal_shown = self._refusal_shown, True
        return "" if shown or not self.refusal else str(self.refusal)

    @property
    def notes(self) -> list[str]:
        """What the change that led here had to say."""
        return unquote(self.http.cookies.get(NOTES_COOKIE, "")).splitlines()

    @staticmethod
    def digest(value: object) -> str:
        return hashlib.sha256(repr(value).encode()).hexdigest()[:32]

    def require_unchanged(self, present: object, what: str) -> None:
        """Refuse a form that was filled in before `present`, its `seen`, changed."""
        if self.typed("seen") not in ("", self.digest(present)):
            raise Conflict(
                f"{what} changed after you opened this page, so nothing was saved. "
                "The page now shows it as it is: send the form again if you still want your change"
            )

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            cause = error.errors()[0]
            name = " ".join(map(str, cause["loc"])).replace("_", " ")
            if cause["type"] == "string_too_long":
                self.refusal = TooLarge(
                    f"the {name} may have at most {cause['ctx']['max_length']:,} characters"
                )
            elif cause["type"] == "string_too_short":
                self.refusal = InvalidInput(f"fill in the {name}")
            else:
                self.refusal = InvalidInput(f"{name}: {cause['msg']}")
        except (InvalidInput, NotFound, Conflict, Unauthorized) as error:
            self.refusal = error

    def change(self, act: Callable[[], Done | str], retry: Callable[[], Response]) -> Response:
        """Go to the address that `act` returns or, if it refuses, show the form's page again."""
        if self.caller is None or not self.may_write:
            raise Forbidden("this key may only read")
        sent: SentForms = self.http.app.state.sent_forms
        key = (
            self.caller.team,
            self.http.scope["path"],
            self.typed("shown") or self.id,
            self.form.multi_items(),
        )
        with self.noting_refusal():
            done = sent.once(self.digest(key), act)
            response = redirect(done.address)
            if done.notes:
                # In a cookie, since any replica may serve the next page, and a link must not put words on it.
                self.set_cookie(response, NOTES_COOKIE, _packed(done.notes), _NOTES_SECONDS)
            return response
        return retry()

    def render(self, template: str, status: int | None = None, **context: object) -> Response:
        html = templates.get_template(template).render(request=self, **context)
        return HTMLResponse(html, status or (self.refusal.status if self.refusal else 200))


def _packed(notes: Sequence[str]) -> str:
    lines = (one_line(note, 400) for note in notes)
    share = _LONGEST_COOKIE // len(notes) - 20
    # An escaped character takes up to 12 bytes.
    return quote(
        "\n".join(line if len(quote(line)) <= share else one_line(line, share // 12) for line in lines)
    )


def path_prefix(public_url: str | None) -> str:
    return urlsplit(public_url or "").path.rstrip("/")


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)


async def _current(http: Request) -> PageRequest:
    request: PageRequest = http.state.request
    return request


CurrentRequest = Annotated[PageRequest, Depends(_current)]
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
