"""Have the LLM name patterns and propose merges, from a sample of each one's runs."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field, OnErrorOmit

from failgraph.llm.errors import RejectedReply
from failgraph.llm.material import DATA_NOTICE, as_data
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session

MOST_GROUPS = 30

_LEAST_LINE = 40
_LONGEST_LINE = 500

_INSTRUCTIONS = f"""You tidy a catalogue of the ways in which an AI agent fails.
{DATA_NOTICE}

Each numbered group has a working title and the diagnoses of a few of its runs.

Reply with one JSON object, {{"names": [...], "merges": [...]}}.
Each of "names" is for one group:
- group: its number.
- title: at most twelve words that say what the agent did wrong, such as "Refunds before checking the order".
- root_cause: one sentence on why, or on what follows, that adds to the title.
Both must hold for all of the group's runs, with no name, id or amount from any of them.
Each of "merges" is for two groups that one change to the agent would fix:
- group, into: their numbers.
- reason: one sentence.
The same tool or topic is not enough. A wrong merge hides a problem, so when in doubt propose none."""


class Group(NamedTuple):
    title: str
    samples: Sequence[str]


class GroupName(Reply):
    group: int
    title: str = Field(min_length=1, max_length=120)
    root_cause: str = Field(max_length=400)


class GroupMerge(Reply):
    group: int
    into: int
    reason: str = Field(max_length=300)


class CatalogueReply(Reply):
    names: list[OnErrorOmit[GroupName]] = Field(max_length=MOST_GROUPS)
    merges: list[OnErrorOmit[GroupMerge]] = Field(max_length=MOST_GROUPS, default_factory=list)


def tidy_catalogue(session: Session, groups: Sequence[Group]) -> CatalogueReply:
    """One call. Groups count from 1, and each is named and merged away at most once."""

    def material(room: int) -> str:
        lines = sum(1 + len(group.samples) for group in groups)
        width = min(_LONGEST_LINE, max(_LEAST_LINE, room // lines - len("# Group 99: ")))
        return "\n".join(
            f"# Group {number}: {as_data(group.title, width)}"
            + "".join(f"\n- {as_data(sample, width)}" for sample in group.samples)
            for number, group in enumerate(groups, 1)
        )

    def accept(reply: CatalogueReply) -> CatalogueReply:
        numbers = range(1, len(groups) + 1)
        names = {name.group: name for name in reply.names if name.group in numbers}
        if not names:
            raise RejectedReply("the LLM named none of the patterns")
        merges: dict[int, GroupMerge] = {}
        for merge in reply.merges:
            is_pair = merge.group in numbers and merge.into in numbers and merge.group != merge.into
            if is_pair and merges.keys().isdisjoint((merge.group, merge.into)):
                merges[merge.group] = merge
        return CatalogueReply(names=[*names.values()], merges=[*merges.values()])

    return session.ask(Question("catalogue", _INSTRUCTIONS, material, CatalogueReply), accept)
