"""What a release ran with, and how that differs from another release."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from failgraph.graph_schema import ToolSpec, mask_template, one_line
from failgraph.graph_schema.nodes import AgentConfig, ConfigDiff, Tally
from failgraph.releases.counts import Counts
from failgraph.releases.prompts import Prompt
from failgraph.storage.protocol import Reader

CONFIGS_PER_RELEASE = 8


@dataclass(frozen=True, eq=False)
class Setup:
    """Everything that one or more configs hold. An empty part is unknown."""

    models: frozenset[str] = frozenset()
    prompt: Prompt = field(default_factory=Prompt)
    tools: tuple[ToolSpec, ...] = ()

    @property
    def tool_names(self) -> set[str]:
        return {tool.name for tool in self.tools}

    def has_tool(self, wanted: ToolSpec) -> bool:
        return any(tool.name == wanted.name and _same_tool(tool, wanted) for tool in self.tools)


def _same_tool(one: ToolSpec, other: ToolSpec) -> bool:
    """Some trace formats give a tool's name alone, so only what both sides state can differ."""
    if one.parameters is not None and other.parameters is not None and one.parameters != other.parameters:
        return False
    if one.description == other.description or not one.description or not other.description:
        return True
    return mask_template(one.description).split() == mask_template(other.description).split()


def difference(old: Setup, new: Setup) -> ConfigDiff:
    diff = ConfigDiff(
        prompt_added=[sentence.text for sentence in new.prompt.beyond(old.prompt)],
        prompt_removed=[sentence.text for sentence in old.prompt.beyond(new.prompt)],
    )
    if old.models and new.models:
        diff.models_added = sorted(new.models - old.models)
        diff.models_removed = sorted(old.models - new.models)
    if old.tools and new.tools:
        diff.tools_added = sorted(new.tool_names - old.tool_names)
        diff.tools_removed = sorted(old.tool_names - new.tool_names)
        unmatched = {tool.name for tool in new.tools if not old.has_tool(tool)}
        diff.tools_changed = sorted(unmatched & old.tool_names)
    return diff


def busiest_configs(tallies: Iterable[Tally]) -> dict[str, int]:
    """With their runs."""
    runs: Counter[str] = Counter()
    for tally in tallies:
        runs[tally.config_id] += tally.runs
    return dict(runs.most_common(CONFIGS_PER_RELEASE))


def config_names(configs: Iterable[AgentConfig]) -> dict[str, str]:
    """By id, the name that each was given, or else its model and what sets it apart from the one before."""
    names: dict[str, str] = {}
    times: Counter[str] = Counter()
    last: dict[tuple[str, str | None], Setup] = {}
    for config in sorted(configs, key=lambda config: (config.first_seen, config.id)):
        prompt = config.template or config.system_prompt
        setup = Setup(prompt=Prompt([prompt] if prompt.strip() else []), tools=tuple(config.tools))
        before, last[config.agent, config.model] = last.get((config.agent, config.model)), setup
        changes = one_line(difference(before, setup).summary(), 80) if before else ""
        name = config.name or ", ".join(filter(None, [config.model or "unknown model", changes]))
        times[name] += 1
        names[config.id] = name if times[name] == 1 else f"{name} ({times[name]})"
    return names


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
