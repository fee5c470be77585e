"""A Harbor trial's folder: the agent's trajectory, with the reward and the test output that lie beside it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from failgraph.graph_schema import Outcome, Run
from failgraph.traces.conversation import crash
from failgraph.traces.facts import read_evidence
from failgraph.traces.files.records import parse_file
from failgraph.traces.outcomes import reward_outcome
from failgraph.traces.usage import amount, read_usage
from failgraph.traces.values import Fields, as_dict, as_text, dicts, dig, first, name_in, time_in

_RESULTS = ("result.json", "results.json")
JOB_FILES = (*_RESULTS, "config.json", "lock.json")
# The agents' own logs stand in where Harbor wrote no trajectory.
_LOGS = (
    "trajectory.json", "trajectory.json.gz", "*.trajectory.json", "claude-code.txt", "*.traj", "*.traj.json",
)  # fmt: skip
_VERIFIER_FILES = ("reward.txt", "reward.json", "test-stdout.txt")
_LONGEST_OUTPUT = 1_000_000


class Attempt(NamedTuple):
    """A trial, or one step of a trial that has several."""

    log: Path | None
    folder: Path
    result: Fields
    rewards: Any


def is_trial(folder: Path) -> bool:
    is_verified = any((folder / "verifier" / name).is_file() for name in _VERIFIER_FILES)
    if is_verified and (folder / "agent").is_dir():
        return True
    has_record = any((folder / name).is_file() for name in (*_RESULTS, "config.json"))
    return has_record and ((folder / "trial.log").is_file() or (folder / "agent" / _LOGS[0]).is_file())


def attempts(trial: Path, first_json: Callable[..., Any]) -> Iterator[Attempt]:
    whole = as_dict(first_json(*(trial / name for name in _RESULTS)))
    task = name_in(whole, "task_name") or trial.name.partition("__")[0]
    steps = {name_in(step, "step_name"): step for step in dicts(whole.get("step_results"))}
    for folder in sorted(trial.glob("steps/*/")) or [trial]:
        result = whole | {"task_name": task}
        if folder != trial:
            result |= {"task_name": f"{task}/{folder.name}", "trial_name": f"{trial.name}/{folder.name}"}
            result |= dict.fromkeys(["agent_result", "verifier_result", "exception_info"])
            result |= steps.get(folder.name, {})
        logs = (log for pattern in _LOGS for log in sorted(folder.glob(f"agent/{pattern}")))
        written = first_json(folder / "verifier" / "reward.json", folder / "verifier" / "reward.txt")
        yield Attempt(next(logs, None), folder, result, dig(result, "verifier_result", "rewards") or written)


def continued(log: Path) -> Fields | None:
    """The whole of a trajectory that goes on in further files, each time its context was summarised."""
    later = {path.name: path for path in log.parent.glob("trajectory.cont-*.json")}
    if not later:
        return None
    whole = as_dict(parse_file(log))
    while path := later.pop(as_text(whole.get("continued_trajectory_ref")), None):
        part = as_dict(parse_file(path))
        steps = [step for step in dicts(part.get("steps")) if not step.get("is_copied_context")]
        whole["steps"] = [*dicts(whole.get("steps")), *steps]
        whole |= {key: part.get(key) for key in ("continued_trajectory_ref", "final_metrics")}
    return whole


def with_result(run: Run, attempt: Attempt) -> Run:
    _, folder, result, rewards = attempt
    outcome, steps, agent = _outcome(rewards), run.steps, as_dict(result.get("agent_info"))
    exception = as_dict(result.get("exception_info"))
    error = ": ".join(
        as_text(exception[key]) for key in ("exception_type", "exception_message") if exception.get(key)
    )
    # An error of the verifier says nothing about the agent.
    if crashed := "Agent" in as_text(exception.get("exception_type")):
        steps = [*steps, crash(error, len(steps) + 1)]
    facts = {
        "steps": steps,
        "agent": name_in(agent, "name"),
        "release": run.release or (None if agent.get("version") == "unknown" else name_in(agent, "version")),
        "model": run.model or name_in(dig(result, "config", "agent"), "model_name"),
        "domain": name_in(result, "source"),
        "task": result["task_name"],
        "outcome": outcome or ("failure" if crashed else None),
        "evidence": read_evidence(not crashed and error, _test_output(folder / "verifier")),
        "usage": read_usage(result.get("agent_result")),
        "started_at": run.started_at or time_in(result.get("agent_execution"), "started_at"),
        "ended_at": run.ended_at or time_in(result.get("agent_execution"), "finished_at"),
    }
    return run.model_copy(update={name: value for name, value in facts.items() if value})


def _outcome(rewards: object) -> Outcome | None:
    """The reward named `reward` decides. Without one, all of them must be full."""
    values = rewards.values() if isinstance(rewards, dict) else [rewards]
    named = first(rewards, "reward")
    outcomes = {reward_outcome(amount(value)) for value in (values if named is None else [named])}
    if not outcomes or "unknown" in outcomes:
        return None
    return "failure" if "failure" in outcomes else "success"


def _test_output(verifier: Path) -> str:
    """Its end, which has the verdict. A test may print bytes that are no text, which are spelled out."""
    texts = []
    for path in filter(Path.is_file, (verifier / "test-stderr.txt", verifier / "test-stdout.txt")):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _LONGEST_OUTPUT))
            texts.append(file.read().decode("utf-8-sig", "backslashreplace").replace("\0", ""))
    return "\n".join(texts)
