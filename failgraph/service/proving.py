"""Improve and rerun. They call models and the user's agent here, and use a store or a server for the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from os import PathLike

from failgraph.fixes.asking import Config, Respond
from failgraph.fixes.cases import Case, Dataset
from failgraph.fixes.improve import Search
from failgraph.fixes.judging import Judgement
from failgraph.fixes.proposals import Improvement, ProposedFix
from failgraph.fixes.replay import Judge, Replayer
from failgraph.fixes.report import CaseResult, Comparison, Cost, Limits, decide
from failgraph.fixes.whole_runs import Agent, Recording, RerunReport, judge_run
from failgraph.graph_schema import InvalidInput, NotFound, Run
from failgraph.releases.report import GateReport
from failgraph.service.ingest.sources import checked_name
from failgraph.service.local import TeamService

_OUTCOMES = {"right": "success", "repeat": "failure", "harm": "failure", "unclear": "unknown"}


def improve(
    graph: TeamService,
    pattern_id: str,
    *,
    agent: str | None = None,
    edits: Sequence[str] = (),
    system_prompt: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    respond: Respond | None = None,
    judge: Judge | None = None,
    runs: int = 24,
    passed: int | None = None,
    trials: int = 3,
    rounds: int = 4,
    prices: tuple[float, float] | None = None,
    workers: int = 4,
    on_budget: Callable[[Cost], None] | None = None,
    progress: Callable[[int], None] | None = None,
) -> ProposedFix:
    """Have the LLM write an edit that cures a pattern, test it, and keep the result on the pattern.

    `edits` are your own lines for the prompt, to try instead. `system_prompt` and `model` take the place of
    each run's own. `on_budget` gets the most that it can cost, before any call, and may raise.
    """
    brief = graph.patterns.brief(pattern_id, agent=agent)
    passed = runs if passed is None else passed
    dataset = graph.patterns.cases(pattern_id, failed=runs, passed=passed, agent=brief.agent)
    replayer = Replayer(base_url, respond, judge, trials=trials, workers=workers, progress=progress)
    with closing(replayer):
        if not (replayer.reader or edits):
            raise InvalidInput("it takes an LLM to write an edit; set FAILGRAPH_LLM_MODEL, or give your own")
        base = Config(model or replayer.settings.model, system_prompt)
        search = Search(brief, dataset, base, rounds, edits)
        if on_budget:
            on_budget(search.budget(trials, prices))
        found = search.run(replayer, prices)
    # Kept first, so that nothing paid for is lost if the rules cannot be mined.
    kept = graph.proposals.add(pattern_id, found)
    return graph.proposals.add(pattern_id, found) if _prefer_rule(graph, pattern_id, found) else kept


def _prefer_rule(graph: TeamService, pattern_id: str, found: Improvement) -> bool:
    """Where no edit is proved, a rule that stops nearly all of the pattern and no passed run is surer."""
    if found.verdict == "proved":
        return False
    for trial in graph.rules.propose(pattern_id, agent=found.agent).proposals:
        missed = 1 - trial.pattern.stopped / max(trial.pattern.runs, 1)
        if missed <= Limits().max_rate and trial.passed.runs and not trial.passed.stopped:
            found.notes.append(f"Of the edits: {found.summary}")
            found.verdict, found.rule_id = "rule", trial.rule.id
            rule = f"{trial.rule.description} {trial.summary()}"
            found.summary = f"{rule} It was found in those same runs, so try it in shadow first."
            return True
    return False


def rerun(
    graph: TeamService,
    cases: Dataset | str | PathLike[str],
    agent: Agent,
    *,
    release: str,
    trials: int = 3,
    max_rate: float = 0.2,
    tolerance: float = 0.1,
    workers: int = 1,
    progress: Callable[[int], None] | None = None,
) -> RerunReport:
    """Run a dataset through your own agent, store the runs as the candidate `release`, and judge them.

    They take the place of that candidate's earlier runs.
    """
    dataset, release = Dataset.load(cases), checked_name("release", release)
    limits, every = Limits.checked(max_rate, tolerance), [*dataset.failed, *dataset.passed]
    name = _one_agent(graph, every, release)

    def play(job: tuple[int, int]) -> tuple[Recording, Run, Judgement]:
        recording = Recording(case := every[job[0]])
        run = recording.play(agent)
        judgement = judge_run(replayer, recording, job[0] < len(dataset.failed), run)
        facts = {"agent": name, "task": case.task, "environment": case.run.environment, "release": release}
        facts |= {"external_id": f"{case.run_id}-{job[1] + 1}", "outcome": _OUTCOMES[judgement.mark]}
        if progress:
            progress(1)
        return recording, run.model_copy(update=facts | {"session": None, "user": case.run.user}), judgement

    jobs = [(place, trial) for place in range(len(every)) for trial in range(trials)]
    with closing(Replayer(trials=trials, workers=workers)) as replayer, ThreadPoolExecutor(workers) as pool:
        played = [*pool.map(play, jobs)]
    stored = graph.ingest([run for _, run, _ in played], candidate=True, replace=True)

    results = [CaseResult.of(case) for case in every]
    for place, (case, result) in enumerate(zip(every, results, strict=True)):
        result.old.add(Judgement("repeat" if place < len(dataset.failed) else "right", ""), case.did)
    for (place, _), (_, run, judgement) in zip(jobs, played, strict=True):
        results[place].candidate.add(judgement, run.steps[-1])
    split = len(dataset.failed)
    failed, passed = Comparison.of(results[:split]), Comparison.of(results[split:])
    verdict, summary = decide(failed, passed, limits)
    gate = _gate(graph, name, release, every)
    # A dataset is rich in failures, so only a comparison by task is fair to it.
    is_by_task = gate and gate.difference and gate.difference.paired_tasks
    if gate and is_by_task and gate.verdict == "fail" and verdict != "fail":
        verdict, summary = "fail", "The gate fails the candidate."
    not_stored = [f"Not stored: {error.detail}" for error in stored.errors[:3]]
    return RerunReport(
        pattern_id=dataset.pattern_id,
        title=dataset.title,
        verdict=verdict,
        summary=summary,
        failed=failed,
        passed=passed,
        limits=limits,
        cost=replayer.meter.total(),
        notes=[*dataset.notes, *replayer.notes(failed), *not_stored],
        release=release,
        gate=gate,
        departures={one.case.name: one.departures for one, _, _ in played if one.departures},
    )


def _one_agent(graph: TeamService, cases: list[Case], release: str) -> str:
    """All that can refuse the runs is asked before the agent is paid for."""
    agents = {case.run.agent for case in cases}
    if len(agents) != 1:
        raise InvalidInput("a dataset to rerun holds the runs of one agent")
    [name] = agents
    with suppress(NotFound):
        releases = graph.releases.list(name).releases
        if any(one.name == release and one.runs and not one.candidate for one in releases):
            raise InvalidInput(f"release {release!r} has shipped; give the candidate a name of its own")
    return name


def _gate(graph: TeamService, agent: str, release: str, cases: list[Case]) -> GateReport | None:
    """Against the release that most of the recorded runs came from, where this store has it."""
    for baseline, _ in Counter(case.run.release for case in cases).most_common():
        if baseline and baseline != release:
            with suppress(NotFound):
                return graph.releases.regressions(agent, release, baseline=baseline, min_runs=len(cases))
    return None
