"""An alert as the body of a Standard Webhooks event, or of a Slack message."""

import json
import re
from urllib.parse import quote

from pydantic import JsonValue

from failgraph.graph_schema import one_line, printable
from failgraph.storage.models import AlertFormat, AlertItem, AlertKind, AlertNode

LABELS: dict[AlertKind, str] = {
    "gate.failed": "Gate failed",
    "pattern.returned": "Back again",
    "pattern.spiked": "Spike",
    "monitor.rose": "Monitor rose",
    "monitor.matched": "Monitor matched",
    "pattern.new": "New",
}

# Slack makes mentions and links of bare text too. A space of no width after these characters prevents it.
_LIVE = re.compile(r"[@#]|:(?=\S)|\.(?=[^\W\d])|\](?=\()")
_INERT = str.maketrans({"&": "&amp;", "<": "\u2039", ">": "\u203a"})
_LONGEST = 280
"""Twice this, escaped, is within the 3,000 characters of a Slack section."""


def render(alert: AlertNode, format: AlertFormat, public_url: str | None) -> str:
    body = _slack(alert, public_url) if format == "slack" else _event(alert, public_url)
    return json.dumps(body, separators=(",", ":"))


def _event(alert: AlertNode, public_url: str | None) -> JsonValue:
    items: JsonValue = [item.model_dump() | {"url": _page(item, public_url)} for item in alert.items]
    data = alert.model_dump(include={"id", "team", "headline", "more"})
    return {
        "type": alert.type,
        "timestamp": alert.created_at.isoformat(),
        "data": data | {"agent": alert.agent or None, "items": items},
    }


def _slack(alert: AlertNode, public_url: str | None) -> JsonValue:
    """Only Failgraph's own links are markup. All else is `plain_text`."""
    blocks = [_section(_inert(alert.headline))]
    for item in alert.items:
        label = f"{LABELS[item.kind]}: " if item.kind else ""
        blocks.append(_section(f"{label}{_inert(item.title)}\n{_inert(item.detail)}"))
        if page := _page(item, public_url):
            noun = "monitor" if item.monitor_id else "pattern"
            link: JsonValue = {"type": "mrkdwn", "text": f"<{page}|Open the {noun}>", "verbatim": True}
            blocks.append({"type": "context", "elements": [link]})
    if alert.more:
        blocks.append(_section(f"And {alert.more:,} more."))
    plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return {"text": _inert(alert.headline), "blocks": blocks, **plain}


def _section(text: str) -> JsonValue:
    return {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}


def _inert(text: str) -> str:
    return _LIVE.sub("\\g<0>\u200b", one_line(printable(text), _LONGEST)).translate(_INERT)


def _page(item: AlertItem, public_url: str | None) -> str | None:
    if public_url and item.monitor_id:
        return f"{public_url.rstrip('/')}/monitors/{item.monitor_id}"
    if public_url and item.pattern_id:
        return f"{public_url.rstrip('/')}/patterns/{quote(item.pattern_id)}"
    return None
