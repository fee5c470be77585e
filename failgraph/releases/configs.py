"""What a release ran with, and how that differs from another release."""

from collections import Counter
from collections.abc import Iterable

from failgraph.graph_schema.nodes import AgentConfig, ConfigDiff, Tally
from failgraph.memory.configs import Setup, difference
from failgraph.memory.prompts import Prompt
from failgraph.releases.counts import Counts
from failgraph.storage.protocol import Reader

CONFIGS_PER_RELEASE = 8


def busiest_configs(tallies: Iterable[Tally]) -> dict[str, int]:
    """With their runs."""
    runs: Counter[str] = Counter()
    for tally in tallies:
        runs[tally.config_id] += tally.runs
    return dict(runs.most_common(CONFIGS_PER_RELEASE))


class Setups:
    """The configs of some releases, read in one store call."""

    def __init__(self, tx: Reader, releases: Iterable[Counts | None]) -> None:
        wanted = {name for counts in releases if counts for name in busiest_configs(counts.tallies)}
        self.configs = tx.get_many(AgentConfig, wanted) if wanted else {}
        self._by_tallies: dict[tuple[str, ...], Setup] = {}
        self._built: dict[tuple[frozenset[str], frozenset[tuple[str, float]]], Setup] = {}

    def of(self, tallies: list[Tally]) -> Setup:
        ids = tuple(tally.id for tally in tallies)
        if ids not in self._by_tallies:
            self._by_tallies[ids] = self._setup(tallies)
        return self._by_tallies[ids]

    def _setup(self, tallies: list[Tally]) -> Setup:
        """Equal setups are one object, which comparisons are cached by."""
        # A named config keeps its first model, so the model is taken from the tally.
        models = frozenset(tally.model for tally in tallies if tally.model)
        runs = {name: number for name, number in busiest_configs(tallies).items() if name in self.configs}
        shares = frozenset((name, number / sum(runs.values())) for name, number in runs.items())
        if (models, shares) not in self._built:
            configs, prompts = [self.configs[name] for name in sorted(runs)], Counter[str]()
            for config in configs:
                if config.system_prompt.strip():
                    prompts[config.template or config.system_prompt] += runs[config.id]
            tools = tuple(tool for config in configs for tool in config.tools)
            self._built[models, shares] = Setup(models, Prompt(prompts), tools)
        return self._built[models, shares]

    def between(self, old: Counts | None, new: Counts | None) -> ConfigDiff | None:
        """None while either side has no runs."""
        if old is None or new is None or not old.runs or not new.runs:
            return None
        return difference(self.of(old.tallies), self.of(new.tallies))
