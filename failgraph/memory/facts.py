"""The states and flags in a run's results, such as `status = disputed`."""

import re

from failgraph.analysis import Analysis

_MOST_FACTS = 150
_LABEL = re.compile(r"[^\W\d_][^\d\n<>\[\]]{0,39}")
_LABELLED_LINE = re.compile(r"^\W{0,4}([^\W\d][\w ]{1,39}): ([^\n]{1,40})$", re.MULTILINE)
_CHARACTERS_READ = 2000


def result_facts(analysis: Analysis) -> list[tuple[str, str]]:
    """Each as a name and a value. Ids, amounts and prose are left out, as they differ from run to run."""
    facts: dict[tuple[str, str], None] = {}
    for call in analysis.calls:
        fields = [field for record in call.records for field in record.items()]
        if call.result and not fields:
            fields = _LABELLED_LINE.findall(call.result.content[:_CHARACTERS_READ])
        for name, value in dict.fromkeys(field for field in fields if isinstance(field[1], bool | str)):
            if isinstance(value, bool) or _LABEL.fullmatch(str(value)):
                facts[name[:60], str(value).strip().lower()] = None
        if len(facts) >= _MOST_FACTS:
            break
    return [*facts][:_MOST_FACTS]
