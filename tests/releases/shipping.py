"""Put the counts of made-up releases straight into a store."""

from collections import Counter

from failgraph.graph_schema import Category, Fingerprint, ToolSpec, now, stable_id
from failgraph.memory.agents import ensure, ensure_agent, ensure_config, ensure_release
from failgraph.releases import list_fixes, record_fix
from failgraph.releases.gate import Limits
from failgraph.releases.history import History
from failgraph.releases.queries import read_history
from failgraph.releases.report import check_release
from failgraph.releases.risk.assessment import assess_risk
from failgraph.releases.risk.report import Proposal
from failgraph.releases.risk.undoing import Rewordings
from failgraph.service.ship.releases import _lenders
from failgraph.storage.models import Agent, CauseCount, Pattern, Release, RootCause, Tally
from tests.builders import make_run, system, user
from tests.embedders import real_embedder

PROMPT = "You book tables for a restaurant.\nKeep your answers short."
GUARD = "Check the opening hours before you confirm a table."
GUARDED = f"{PROMPT}\n{GUARD}"


def tools(*names):
    return [ToolSpec(name=name) for name in names]


class Shop:
    """One agent. A pattern's id is its name, and each keyword of `ship` that is left over counts its runs."""

    def __init__(self, store, agent="host", team="default"):
        self.store, self.agent, self.team = store, agent, team

    def ship(
        self, release, runs, *, prompt=PROMPT, model="small", tools=(), domain=None, environment=None,
        sure=True, pending=0, unexplained=0, outcomes=True, **patterns,
    ):  # fmt: skip
        run = make_run(system(prompt), user("Hello"), agent=self.agent, model=model, tools=list(tools))
        patterns = +Counter(patterns)
        inferred = not outcomes
        failed = patterns.total() + unexplained + pending
        causes = {
            f"cause_{name}": CauseCount(runs=n, sure=n * sure, inferred=n * inferred)
            for name, n in patterns.items()
        }
        with self.store.write() as tx:
            ensure_agent(tx, self.team, self.agent)
            if release:
                ensure_release(tx, self.team, self.agent, release)
            config = ensure_config(tx, self.team, run)
            for name in patterns:
                self._ensure_pattern(tx, name)
            tx.put(
                Tally(
                    id=stable_id("tally", self.team, self.agent, release, config.id, domain, environment),
                    team=self.team, agent=self.agent, release=release, config_id=config.id, model=model,
                    domain=domain, runs=runs, passed=(runs - failed) * outcomes, failed=failed,
                    inferred=failed * inferred, environment=environment,
                   pending=pending, unexplained=unexplained, causes=causes,
                )
            )  # fmt: skip

    def _ensure_pattern(self, tx, name):
        facts = {"team": self.team, "title": name, "category": Category.PLAN_ADHERENCE}
        ensure(tx, Pattern(id=name, **facts))
        about = {"pattern_id": name, "fingerprint": Fingerprint(key=name), "description": f"Why {name}."}
        ensure(tx, RootCause(id=f"cause_{name}", **about, **facts))

    def recount(self, release, **fields):
        """Change what the release's only tally holds."""
        with self.store.write() as tx:
            (tally,) = tx.find(Tally, team=self.team, agent=self.agent, release=release)
            tx.put(Tally(**dict(tally) | fields))

    def change(self, kind, node_id, **fields):
        with self.store.write() as tx:
            tx.put(tx.get(kind, node_id).model_copy(update=fields))

    def fix(self, pattern, release, description="Changed the config", **details):
        with self.store.write() as tx:
            node = tx.get(Pattern, pattern)
            return record_fix(tx, node, agent=self.agent, release=release, description=description, **details)

    def accept(self, release, accepted=True):
        self.change(
            Release, Release.id_for(self.team, self.agent, release), accepted_at=now() if accepted else None
        )

    def cured(self, **config):
        """The pattern `late` is in a quarter of 1.0 and gone in 1.1, which has this config."""
        self.ship("1.0", 60, late=15, tools=tools("book", "cancel"))
        self.fix("late", "1.1")
        self.ship("1.1", 60, **{"tools": tools("book", "cancel"), **config})

    def read(self, function, *arguments, **options):
        with self.store.read() as tx:
            return function(read_history(tx, self.team, self.agent), *arguments, **options)

    def fixes(self):
        with self.store.read() as tx:
            return list_fixes(tx, self.team, agent=self.agent)

    def gate(self, release, environment=None, baseline=None, **limits):
        return self.read(check_release, release, Limits(**limits), environment=environment, baseline=baseline)

    def outcome(self, release):
        """The verdict and the findings, with `!` after those that block."""
        report = self.gate(release)
        found = {
            f"{each.kind} {each.pattern_id or 'overall'}{'!' * each.blocking}" for each in report.findings
        }
        return report.verdict, found

    def risk(self, **candidate):
        with self.store.read() as tx:
            history = History(self.team, self.agent, {}, [])
            if tx.get(Agent, Agent.id_for(self.team, self.agent)):
                history = read_history(tx, self.team, self.agent, domain=candidate.get("domain"))
            proposal = Proposal(agent=self.agent, **candidate)
            return assess_risk(history, _lenders(tx, history), proposal, Rewordings(real_embedder()))
