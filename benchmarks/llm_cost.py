"""Count the LLM calls and prompt characters that a failed run costs. The replies are scripted.

python -m benchmarks.llm_cost [DATA]
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from failgraph import Failgraph
from tests.scripted_llm import Request, ScriptedLlm, expectations, rule, verdict

MOST_CALLS, MOST_CHARACTERS = 2, 50_000


def full_expectations(request: Request) -> dict:
    """As long as a talkative model's. Rules in words cost the most, since the judge must read them."""
    sentence = "Look up the record that the user named, and confirm each detail before changing it. "
    rules = [rule(when=f"the agent makes change {number}", must=sentence) for number in range(6)]
    lengths = {"expected_plan": sentence * 6, "expected_final_state": sentence * 3}
    return expectations(request) | lengths | {"rules": rules}


def measure(path: Path) -> dict[str, float]:
    runs = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    failed = [run for run in runs if run["outcome"] == "failure"]
    with ScriptedLlm() as llm, tempfile.TemporaryDirectory() as store:
        llm.answers["expectations"] = full_expectations
        for name in [name for name in os.environ if name.startswith("FAILGRAPH_")]:
            del os.environ[name]
        os.environ.update(llm.environment())
        # Every failure goes to the judge, as if memory never knew the answer.
        with Failgraph(store, judge_sample=1.0) as failgraph:
            failgraph.ingest([run for run in runs if run["outcome"] == "success"])
            sizes, calls = [], []
            for number, run in enumerate(failed):
                title = f"Stopped early, variety {'ABCDEFGH'[number % 8]}"
                llm.answers["verdict"] = lambda request, title=title: verdict(request, title=title)
                before = len(llm.requests)
                failgraph.ingest(run)
                asked = [request for request in llm.requests[before:] if request.kind != "policy"]
                calls.append(len(asked))
                sizes.append(sum(characters(request) for request in asked))
            stats = failgraph.stats()
    extractions = [request for request in llm.requests if request.kind == "policy"]
    return {
        "failed runs": len(failed),
        "judged by the LLM": stats.judged_by_llm,
        "policy extractions": len(extractions),
        "characters in policy extractions": sum(map(characters, extractions)),
        "calls per failed run": statistics.mean(calls),
        "characters per failed run": statistics.mean(sizes),
        "characters in the costliest run": max(sizes),
    }


def characters(request: Request) -> int:
    """The messages and the reply's schema, which servers bill as prompt too."""
    return len(request.prompt) + len(json.dumps(request.body["response_format"], separators=(",", ":")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    figures = measure(parser.parse_args().data / "diagnosis" / "retail.jsonl")
    for name, value in figures.items():
        print(f"{name:36}{round(value, 1):>12,}")
    met = (
        figures["judged by the LLM"] == figures["failed runs"]
        and figures["calls per failed run"] <= MOST_CALLS
        and figures["characters per failed run"] <= MOST_CHARACTERS
    )
    print(f"At most {MOST_CALLS} calls and {MOST_CHARACTERS:,} characters: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
