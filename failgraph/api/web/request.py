"""One request for a page: who asks, what they typed, and how to answer."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, BinaryIO, Literal
from urllib.parse import unquote, urlsplit

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from failgraph.api.access import Caller
from failgraph.api.web.rendering import LinkBase, link_base, scope_for, templates
from failgraph.graph_schema import (
    Conflict,
    FailgraphError,
    Forbidden,
    InvalidInput,
    NotFound,
    TooLarge,
    Unauthorized,
)
from failgraph.graph_schema.filters import RunFilter, RunScope
from failgraph.service.investigate.agents import AgentSummary
from failgraph.service.local import TeamService
from failgraph.service.runtime import Runtime

TOKEN_COOKIE = "failgraph_form"
NOTES_COOKIE = "failgraph_notes"
PAGE_SIZE = 50

_SHOWN: dict[str, RunFilter] = {
    "": {},
    "failure": {"failed": True},
    "confirmed": {"outcome": "failure"},
    "inferred": {"outcome": "unknown", "failed": True},
    "unexplained": {"unexplained": True},
    "success": {"outcome": "success"},
    "unknown": {"outcome": "unknown"},
}
"""What the address's `show` may say."""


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
        self.scope = scope_for(
            http.scope["path"].split("/")[1:],
            {name: values if name == "tag" else values[-1] for name, values in given.items() if values},
        )
        """The runs that the user chose to look at."""
        self.environment: str | None = self.scope.get("environment")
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

    def scope_of(self, agent: str) -> dict[str, Any]:
        return self.scope | {"agent": agent}

    @property
    def choice(self) -> dict[str, Any]:
        """The scope, and what else narrows a list of runs, as the address has them."""
        names = ("agent", "release", "show", "search", "pattern", "monitor")
        return {name: self.http.query_params.get(name, "") for name in names} | self.scope

    @property
    def run_filter(self) -> dict[str, Any]:
        chosen = {name: value for name, value in self.choice.items() if str(value).strip()}
        if (shown := _SHOWN.get(chosen.pop("show", ""))) is None:
            raise InvalidInput(f"show takes one of these: {', '.join(filter(None, _SHOWN))}")
        return {"pattern_id": chosen.pop("pattern", None), **chosen, **shown}

    @property
    def may_write(self) -> bool:
        return self.caller is not None and self.caller.may_write

    def require_writer(self) -> None:
        if not self.may_write:
            raise Forbidden("this key may only read")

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

    def render(self, template: str, status: int | None = None, **context: object) -> Response:
        html = templates.get_template(template).render(request=self, **context)
        return HTMLResponse(html, status or (self.refusal.status if self.refusal else 200))


def path_prefix(public_url: str | None) -> str:
    return urlsplit(public_url or "").path.rstrip("/")


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)


async def _current(http: Request) -> PageRequest:
    request: PageRequest = http.state.request
    return request


CurrentRequest = Annotated[PageRequest, Depends(_current)]
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
