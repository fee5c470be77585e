"""What an agent ran with, and how two such setups differ."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from failgraph.graph_schema import ToolSpec, one_line
from failgraph.memory.prompts import Prompt
from failgraph.storage.models import AgentConfig, ConfigDiff
from failgraph.text import mask_template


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
