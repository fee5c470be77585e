"""Measure `ask` and trained monitors on questions whose true answers a script computes from the calls.

    FAILGRAPH_LLM_MODEL=... python -m benchmarks.ask AIRLINE TERMINAL --answers FILE
    python -m benchmarks.ask AIRLINE TERMINAL --perfect-reader

AIRLINE and TERMINAL are folders of runs. The model reads a random subset of each once, with one call a run
for all its questions, and the answers are kept in FILE. Asks and monitors then get those answers in place of
new calls. With --perfect-reader they get the script's answers on every run, which measures only the choice
of runs.
"""

import argparse
import json
import os
import random
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

from failgraph import Failgraph
from failgraph.analysis import analyse
from failgraph.checks.questions import Asked, answer_questions
from failgraph.graph_schema import Evaluation, Evidence, Run, now
from failgraph.service.llm_sessions import llm_session
from failgraph.storage import Above
from failgraph.storage.models import AnswerNode, RunNode
from failgraph.traces import read_path

SUBSET = {"airline": 120, "terminal": 80}
ORDERS = 3


def command(pattern):
    return lambda call: call.name == "Bash" and re.search(pattern, str(call.request.arguments.get("command")))


QUESTIONS = {
    "airline": {
        "The agent handed the customer over to a person": lambda call: (
            call.name == "transfer_to_human_agents"
        ),
        "The agent booked a new trip, and the booking went through": lambda call: (
            call.name == "book_reservation" and not call.failed
        ),
        "The system rejected the agent's attempt to change an existing booking's flights": lambda call: (
            call.name == "update_reservation_flights" and call.failed
        ),
    },
    "terminal": {
        "The agent tried to install a Python package with pip": command(r"\bpip3? install"),
        "The agent tried to install a system package": command(r"\bapt(-get)? (-\S+ )*install"),
    },
}


def name_of(run: Run) -> str:
    return f"{run.agent}/{run.release}/{run.external_id}"


def true_answers(runs: list[Run]) -> dict[str, dict[str, Evaluation]]:
    """By run and question."""
    answers = {}
    for run in runs:
        calls, answers[name_of(run)] = analyse(run).calls, {}
        for question, holds in QUESTIONS[run.agent].items():
            found = [
                Evidence(step=call.step, quote=f"{call.name} {call.request.written_arguments}"[:100])
                for call in calls
                if holds(call)
            ]
            answers[name_of(run)][question] = Evaluation(
                constraint_id="", status="violated" if found else "passed", evidence=found[:1]
            )
    return answers


def read_all(runs: list[Run], path: Path) -> dict[str, dict[str, Evaluation]]:
    if not path.exists():
        with tempfile.TemporaryDirectory() as store, Failgraph(store) as failgraph:
            runtime = failgraph._runtime
            redactor = runtime.redactor()

            def read(run: Run) -> dict[str, object]:
                asked = [Asked(question, question) for question in QUESTIONS[run.agent]]
                found = answer_questions(llm_session(runtime, "default", run.agent), redactor.run(run), asked)
                return {answer.constraint_id: answer.model_dump() for answer in found}

            with ThreadPoolExecutor(runtime.llm.settings.parallel) as pool:
                path.write_text(json.dumps(dict(zip(map(name_of, runs), pool.map(read, runs), strict=True))))
    saved = json.loads(path.read_text())
    return {name: {text: Evaluation(**one) for text, one in own.items()} for name, own in saved.items()}


def matching(answers: dict[str, dict[str, Evaluation]], question: str) -> set[str]:
    return {name for name, own in answers.items() if question in own and own[question].status == "violated"}


def measure_ask(failgraph: Failgraph, agent: str, question: str, true: set[str]) -> str:
    runs = failgraph.runs.list(agent=agent).total
    found = failgraph.ask(question, agent=agent, budget=runs // 3, limit=1000)
    names = {name_of(match.run) for match in found.matches}
    (low, high), share = found.share.interval, len(true) / runs
    return (
        f"read {found.read} of {runs}, found {len(names & true)} of {len(true)}, {len(names - true)} wrong; "
        f"share {found.share}, {'holds' if low <= share <= high else 'MISSES'} {share:.1%}"
    )


def measure_monitor(failgraph: Failgraph, agent: str, question: str, read: set[str]) -> Counter[str]:
    """Over the runs that come after it first has a classifier. It is alone, and so shares no call."""
    totals = Counter[str]()
    for order in range(ORDERS):
        with failgraph._store.write("default") as tx:
            tx.delete_where(AnswerNode, agent=agent)
            nodes = {node.id: node for node in tx.find(RunNode, agent=agent)}
            for place, node in enumerate(random.Random(order).sample([*nodes.values()], len(nodes))):
                node.received_at = now() - timedelta(seconds=place)
        monitor = failgraph.monitors.create(agent, "measured", question=question)
        while monitor.waiting and not monitor.has_classifier:
            monitor = failgraph.monitors.check(monitor.id, runs=10)
        trained = now()
        failgraph.monitors.check(monitor.id, runs=10**6)
        with failgraph._store.read() as tx:
            for answer in tx.find(AnswerNode, agent=agent, created_at=Above(trained)):
                wanted = name_of(nodes[answer.run_id]) in read
                totals.update(runs=1, calls=answer.source == "llm", matches=wanted)
                totals.update(kept=wanted and answer.matched, wrong=answer.matched and not wanted)
        failgraph.monitors.delete(monitor.id)
    return totals


def measure(runs: list[Run], answers: dict[str, dict[str, Evaluation]], truth: dict) -> None:
    def recorded(_, run, questions):
        own = answers[name_of(run)]
        return [own[asked.text].model_copy(update={"constraint_id": asked.id}) for asked in questions]

    with (
        mock.patch.dict(os.environ, FAILGRAPH_LLM_MODEL="recorded"),
        mock.patch("failgraph.service.ask.answer_questions", recorded),
        tempfile.TemporaryDirectory() as store,
        Failgraph(store) as failgraph,
    ):
        failgraph.ingest(runs, wait=False)
        for agent, questions in QUESTIONS.items():
            for question in questions:
                true, read = matching(truth, question), matching(answers, question)
                print(f"{question}\n  reader   {len(read & true)} of {len(true)}, {len(read - true)} wrong")
                print(f"  ask      {measure_ask(failgraph, agent, question, true)}")
                totals = measure_monitor(failgraph, agent, question, read)
                line = "kept {kept} of {matches}, {wrong} wrong, with {calls} calls for {runs} runs"
                print(f"  monitor  {line.format_map(totals)}, over {ORDERS} orders", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs=2)
    reader = parser.add_mutually_exclusive_group(required=True)
    reader.add_argument("--answers", type=Path)
    reader.add_argument("--perfect-reader", action="store_true")
    arguments = parser.parse_args()
    runs = []
    for agent, folder in zip(SUBSET, arguments.folders, strict=True):
        own = [run for path in sorted(folder.glob("*.jsonl")) for run in read_path(path)]
        runs += random.Random(0).sample(own, len(own) if arguments.perfect_reader else SUBSET[agent])
    truth = true_answers(runs)
    answers = truth if arguments.perfect_reader else read_all(runs, arguments.answers)
    measure(runs, answers, truth)


if __name__ == "__main__":
    main()
