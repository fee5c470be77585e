"""The menu follows the owner's work: see what is wrong, understand it, fix it, ship."""

MENU = {
    "Problems": {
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
    "Fixes": {
        "fixes": "All fixes",
        "datasets": "Datasets",
        "guard": "Guard rules",
    },
    "Releases": {
        "releases": "Gate",
        "compare": "Compare",
        "risk": "Risk",
    },
}
"""Each entry's tabs, by the first segment of their addresses. An entry opens its first tab."""


def tab_of(path: str) -> str:
    segment = path.split("/")[1]
    return "" if segment == "patterns" else segment
