"""An agent's releases, fixes and patterns: all that a verdict is a function of."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from failgraph.graph_schema import NotFound
from failgraph.memory.configs import Setup, difference
from failgraph.memory.order import Version, parse_version
from failgraph.memory.prompts import Prompt
from failgraph.releases.counts import Counts, pooled
from failgraph.storage.models import (
    AgentConfig,
    ConfigDiff,
    FixNode,
    MonitorNode,
    Pattern,
    RootCause,
)

MOST_TASKS = 1_000
CONFIGS_PER_RELEASE = 8

ByEnvironment = dict[str, Counts]
"""With an empty name for none."""


@dataclass
class History:
    team: str
    agent: str
    releases: dict[str, ByEnvironment]
    """All that have runs, candidates too. The runs with no release are under an empty name."""
    order: list[str]
    """The shipped releases, oldest first, with those that only a fix names."""
    candidates: list[str] = field(default_factory=list)
    accepted: set[str] = field(default_factory=set)
    hotfixes: dict[str, Version] = field(default_factory=dict)
    fixes: list[FixNode] = field(default_factory=list)
    patterns: Mapping[str, Pattern] = field(default_factory=dict)
    causes: Mapping[str, list[RootCause]] = field(default_factory=dict)
    """By pattern."""
    monitors: list[MonitorNode] = field(default_factory=list)
    """Those that can block the gate."""
    config: Callable[[str], AgentConfig | None] = lambda config_id: None
    _setups: dict[Counts, Setup] = field(default_factory=dict)

    @cached_property
    def place(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.order)}

    @cached_property
    def muted(self) -> frozenset[str]:
        return frozenset(name for name, pattern in self.patterns.items() if pattern.muted)

    def key_of(self, pattern_id: str) -> str | None:
        return next(filter(None, (cause.fingerprint.key for cause in self.causes.get(pattern_id, []))), None)

    def counts(self, release: str, environment: str | None = None) -> Counts:
        """Of every environment, unless one is given."""
        parts = self.releases.get(release, {})
        if environment is None and len(parts) != 1:
            return pooled(parts.values(), release)
        return next(iter(parts.values())) if environment is None else parts.get(environment, Counts(release))

    def runs_near(self, release: str, environment: str) -> Counts:
        """A release's runs in the environment, or else in the main one, or else in its busiest."""
        if not (parts := self.releases.get(release)):
            known = ", ".join([name for name in self.order if name in self.releases][-5:])
            raise NotFound(f"release {release!r} of {self.agent!r} has no runs; the latest are: {known}")
        busiest = max(parts.values(), key=lambda counts: counts.runs)
        return parts.get(environment) or parts.get(self.main_environment) or busiest

    @cached_property
    def main_environment(self) -> str:
        """The one that is named as production, or else the one that most releases ran in."""
        seen = Counter(name for release in ("", *self.order) for name in self.releases.get(release, {}))
        return max(seen, key=lambda name: (name.lower().startswith(("prod", "live")), seen[name]), default="")

    def timeline(self, environment: str, until: str | None = None, *, borrow: bool = False) -> list[Counts]:
        """The shipped releases with runs in the environment, up to one, less the hotfixes of other lines.

        Those from before it was first named lend it their unnamed runs. With `borrow`, one that never ran
        there stands in with its runs of the main environment.
        """
        version = parse_version(until) if until else None
        names = self.order[: self.place[until] + 1] if until in self.place else self.order
        found, is_named = [], False
        for name in names:
            parts, hotfix = self.releases.get(name, {}), self.hotfixes.get(name)
            is_named |= environment in parts
            counts = parts.get(environment) or (None if is_named else parts.get(""))
            counts = counts or (parts.get(self.main_environment) if borrow else None)
            is_of_other_line = hotfix and hotfix.line != (version and version.line)
            if counts and name not in self.candidates and not is_of_other_line:
                found.append(counts)
        return found

    def environments_of(self, pattern_id: str) -> list[str]:
        """First the one that has had it most, to which unnamed runs count, and then the others with it."""
        runs, showing = Counter[str](), set()
        for release in {"", *self.order}.difference(self.candidates):
            for name, counts in self.releases.get(release, {}).items():
                if cases := counts.patterns[pattern_id]:
                    runs[name or self.main_environment] += cases
                    showing.add(name)
        home = max(sorted(runs), key=runs.__getitem__, default=self.main_environment)
        return [home, *sorted(showing - {home})]

    def setup(self, counts: Counts) -> Setup:
        if counts not in self._setups:
            prompts, tools = Counter[str](), []
            for config_id, runs in counts.configs.most_common(CONFIGS_PER_RELEASE):
                config = self.config(config_id)
                tools += config.tools if config else []
                if config and config.system_prompt.strip():
                    prompts[config.template or config.system_prompt] += runs
            self._setups[counts] = Setup(frozenset(counts.models), Prompt(prompts), tuple(tools))
        return self._setups[counts]

    def changes(self, old: Counts | None, new: Counts | None) -> ConfigDiff | None:
        """None while either side has no runs."""
        return difference(self.setup(old), self.setup(new)) if old and new and old.runs and new.runs else None
