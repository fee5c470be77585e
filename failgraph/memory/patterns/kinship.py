"""Tell which root causes fail in the same way, whatever their tools, and name that way."""

import re
from collections.abc import Sequence

import numpy as np

from failgraph.graph_schema.nodes import RootCause
from failgraph.memory.embeddings import Vectors
from failgraph.memory.patterns.similarity import gists
from failgraph.memory.patterns.terms import in_common, terms
from failgraph.memory.patterns.wording import CODE_NAME, capitalised, gist, is_described

RELATED = 0.6
"""The mean kinship that a member of a group has with the rest."""

_NO_SUCH_THING = re.compile(
    r"not found|not exist|n't exist|no such|(?:unknown|invalid) (?:\w+[ _])?id\b", re.I
)
_ARTICLE_AND_TOOL = re.compile(r"\b(?:(the same)|the|an?) a tool\b", re.IGNORECASE)


def kinship(rows: Sequence[RootCause], columns: Sequence[RootCause]) -> Vectors:
    """From 0 to 1. Two rules' causes go by their mechanism, and any others by their wording."""
    left, right = (np.array([_way(cause) for cause in side]) for side in (rows, columns))
    both_rules = (left != "")[:, None] & (right != "")[None, :]
    scores = gists(rows) @ gists(columns).T
    row_terms, column_terms = ([set(terms(gist(cause))) for cause in side] for side in (rows, columns))
    for row, column in np.argwhere((scores >= RELATED) & ~both_rules):
        # Any two sentences about calling a tool are near.
        if not in_common(row_terms[row], column_terms[column]):
            scores[row, column] /= 2
    return np.where(both_rules, left[:, None] == right[None, :], scores).astype(np.float32)


def communities(causes: Sequence[RootCause]) -> list[list[int]]:
    """The rows of each close group of two or more, in the order of their first rows."""
    if len(causes) < 2:
        return []
    scores = kinship(causes, causes)
    pairs = np.argwhere(np.triu(scores >= RELATED, 1)).tolist()
    if not pairs:
        return []
    import networkx

    graph = networkx.Graph()
    graph.add_weighted_edges_from((one, other, float(scores[one, other])) for one, other in pairs)
    cores = (_core(sorted(rows), scores) for rows in networkx.community.louvain_communities(graph, seed=0))
    return sorted(rows for rows in cores if len(rows) > 1)


def group_name(causes: Sequence[RootCause]) -> str:
    """The shortest title among the more typical causes, as it would read for any tool and any error."""
    titles = [_general_title(cause) for cause in causes]
    closeness = kinship(causes, causes).sum(axis=1).round(3)
    name = min((titles[row] for row in np.flatnonzero(closeness >= np.median(closeness))), key=len)
    return name if len(set(titles)) == 1 else f"{name}, or similar"


def _general_title(cause: RootCause) -> str:
    title = _without_subject(cause) if _way(cause) else cause.title
    if tool := cause.fingerprint.tool:
        title = re.sub(rf"(?<!\w)`?{re.escape(tool)}`?(?!\w)", "a tool", title)
    title = CODE_NAME.sub("another tool" if "a tool" in title else "a tool", title)
    return capitalised(_ARTICLE_AND_TOOL.sub(lambda found: f"{found[1] or 'a'} tool", title))


def _way(cause: RootCause) -> str:
    """A rule's mechanism. A wrong identifier has its own remedy, so it is set apart from other errors."""
    if is_described(cause.fingerprint):
        return ""
    return cause.fingerprint.mechanism + (" identifier" if _names_nothing(cause) else "")


def _names_nothing(cause: RootCause) -> bool:
    return bool(_NO_SUCH_THING.search(cause.fingerprint.error or ""))


def _without_subject(cause: RootCause) -> str:
    """A rule's title holds its fingerprint's error, either after a colon or as a part of the sentence."""
    subject = cause.fingerprint.error
    if not subject:
        return cause.title
    general, colon, detail = cause.title.partition(": ")
    if colon and subject[:10].lower() in detail.lower():
        return f"{general}: wrong identifier" if _names_nothing(cause) else general
    before, found, after = cause.title.partition(f" {subject}")
    if found and before.endswith((" the", " no")):
        return f"{before} value{after}"
    if found and before.endswith(" as"):
        return before.removesuffix(" as") + after
    return cause.title


def _core(rows: list[int], scores: Vectors) -> list[int]:
    """Drop the loosest member until the rest are close, since a community can be a long chain."""
    while len(rows) > 1:
        among = scores[np.ix_(rows, rows)]
        closeness = (among.sum(axis=1) - among.diagonal()) / (len(rows) - 1)
        if closeness.min() >= RELATED:
            break
        del rows[closeness.argmin()]
    return rows
