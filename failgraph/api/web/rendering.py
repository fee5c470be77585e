"""The template environment, and the assets that pages link to."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from failgraph.graph_schema import Category, counted, one_line, printable
from failgraph.memory.releases.rates import percent

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    url: str

    @classmethod
    def read(cls, path: Path) -> "Asset":
        content = path.read_bytes()
        version = hashlib.sha256(content).hexdigest()[:12]
        return cls(content, _MEDIA_TYPES[path.suffix], f"/static/{path.name}?v={version}")


ASSETS = {
    path.name: Asset.read(path)
    for path in (Path(__file__).parent / "static").iterdir()
    if path.suffix in _MEDIA_TYPES
}


def url(*segments: str, **query: object) -> str:
    """A local address. Empty parameters are left out."""
    path = "/" + "/".join(quote(segment, safe="") for segment in segments)
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _shown(value: object) -> object:
    """Spells out what escaping lets through, such as the characters that reverse text."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(url=url, assets=ASSETS, categories=list(Category))
templates.filters.update(
    percent=percent, counted=counted, one_line=one_line, moment=_moment, number="{:,}".format
)
