"""The template environment, and the assets that pages link to."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from failgraph.api.limits import MAX_SMALL_BODY_BYTES
from failgraph.graph_schema import Category, counted, one_line, percent, printable
from failgraph.graph_schema.paths import describe_path
from failgraph.graph_schema.plain_text import short_names
from failgraph.graph_schema.verdicts import SURE
from failgraph.traces import MAX_REQUEST_BYTES

MENU = {
    "Failures": {
        "": "Patterns",
        "overview": "Overview",
        "taxonomy": "Taxonomy",
        "graph": "Graph",
        "alerts": "Alerts",
    },
    "Runs": {
        "runs": "All runs",
        "ask": "Ask",
        "monitors": "Monitors",
        "suspected": "Suspected",
        "review": "Review",
        "triage": "Triage",
        "upload": "Add runs",
    },
    "Fixes": {"fixes": "All fixes", "datasets": "Datasets", "guard": "Guard rules"},
    "Releases": {"releases": "Gate", "compare": "Compare", "risk": "Risk"},
}
"""In the order of the owner's work. Each entry has its tabs, by the first segment of their addresses."""

_SCOPED = ("", "patterns", "overview", "taxonomy", "ask", "datasets")
_CODE = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    version: str

    @classmethod
    def read(cls, path: Path) -> "Asset":
        content = path.read_bytes()
        return cls(content, _MEDIA_TYPES[path.suffix], hashlib.sha256(content).hexdigest()[:12])


ASSETS = {
    path.name: Asset.read(path)
    for path in (Path(__file__).parent / "static").rglob("*")
    if path.suffix in _MEDIA_TYPES
}


class LinkBase(NamedTuple):
    prefix: str
    scope: Mapping[str, Any]
    """The fields of `RunScope` that the page was asked for."""


link_base: ContextVar[LinkBase] = ContextVar("link_base")
"""Set for each request. Macros that are imported without context cannot see the request itself."""


def scope_for(segments: Sequence[str], scope: Mapping[str, Any]) -> dict[str, Any]:
    """What a page keeps of a scope: all of it, or only the agent and the environment."""
    is_scoped = tuple(segments) in ((), ("runs",)) or segments[0] in _SCOPED
    return {name: value for name, value in scope.items() if is_scoped or name in ("agent", "environment")}


def url(*segments: str, **query: object) -> str:
    """Every local address, without empty parameters.

    It keeps the chosen agent and environment, and the rest of the scope for a page that can show it, so
    that a count opens the runs that it counted. `agent=None` drops them all.
    """
    prefix, scope = link_base.get()
    path = f"{prefix}/" + "/".join(quote(segment, safe="") for segment in segments)
    fields = query if query.get("agent", "") is None else scope_for(segments, scope) | query
    given = {name: value for name, value in fields.items() if value}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def asset_url(name: str) -> str:
    return url("static", name, agent=None, v=ASSETS[name].version)


def _shown(value: object) -> object:
    """Spells out what escaping lets through, such as the characters that reverse text."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _message(text: str) -> Markup:
    """The service's words, with what they put in backticks set as code. No letter changes its case."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(printable(text)))))


def _timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    url=url,
    asset=asset_url,
    categories=list(Category),
    MENU=MENU,
    SURE=SURE,
    MOST_FORM_BYTES=MAX_SMALL_BODY_BYTES,
    MOST_FILE_BYTES=MAX_REQUEST_BYTES,
)
templates.filters.update(
    message=_message,
    percent=percent,
    counted=counted,
    one_line=one_line,
    short_names=short_names,
    timestamp=_timestamp,
    number="{:,}".format,
    path=describe_path,
    json=partial(json.dumps, ensure_ascii=False),
)
