"""Record the replies that `failgraph demo` plays back: one reading of each script, and the policy's rules.

FAILGRAPH_LLM_MODEL=... python -m benchmarks.record_demo
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

from failgraph import Failgraph
from failgraph.cli.demo.recorded import REPLIES, blanks, conversation_in
from failgraph.cli.demo.shop import conversations
from failgraph.llm.replies import parse_reply


def main() -> None:
    examples = [*{one.script: one for one in reversed(conversations())}.values()]
    # No reader is told that a run passed.
    runs = [one.run | {"outcome": one.run["outcome"].replace("success", "unknown")} for one in examples]
    replies = {}
    with (
        tempfile.TemporaryDirectory() as store,
        Failgraph(store) as failgraph,
        ThreadPoolExecutor(16) as pool,
    ):
        client = failgraph._runtime.llm
        if client is None:
            raise SystemExit("set FAILGRAPH_LLM_MODEL to the model to record")
        complete = client.complete

        def record(prompt):
            completion = complete(prompt)
            text = parse_reply(completion.text, prompt.shape).model_dump_json()
            asked = conversation_in(prompt, examples) if prompt.name == "reading" else None
            for blank, value in blanks(asked.chat).items() if asked else ():
                text = text.replace(value, blank)
            replies[asked.script.__name__ if asked else prompt.name] = json.loads(text)
            return completion

        client.complete = record
        policy = pool.submit(failgraph.audit, runs[-1])
        list(pool.map(failgraph.diagnose, runs))
        policy.result()
    REPLIES.write_text(json.dumps(dict(sorted(replies.items())), indent=2) + "\n")
    print(f"Recorded {len(replies)} replies in {REPLIES}.")


if __name__ == "__main__":
    main()
