"""A pydantic-ai agent pays refunds twice. Failgraph finds the pattern, mines a rule, and stops the next one.

    pip install pydantic-ai-slim
    python examples/guarded_agent.py

The model is scripted and the server is a throwaway one, so this needs no key and changes no store of yours.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from failgraph import Client
from failgraph.integrations.guard import Guard
from failgraph.integrations.pydantic_ai import GuardCapability

payments: dict[str, int] = {}


def get_order(order_id: str) -> dict:
    """Look an order up."""
    return {"order_id": order_id, "refunded": order_id in payments}


def refund_order(order_id: str) -> dict:
    """Pay an order's price back."""
    payments[order_id] = payments.get(order_id, 0) + 1
    return {"order_id": order_id, "paid": True}


def scripted_model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """It looks an order up first, unless the customer is in a hurry. It does as an error tells it."""
    request, last = str(messages[0].parts[-1].content), messages[-1].parts[-1]
    order = {"order_id": request.split()[2].rstrip(".")}
    if not isinstance(last, ToolReturnPart):
        return ModelResponse([ToolCallPart("refund_order" if "hurry" in request else "get_order", order)])
    if "Call get_order" in str(last.content):
        return ModelResponse([ToolCallPart("get_order", order)])
    if last.tool_name == "refund_order":
        return ModelResponse([TextPart("Your refund is on its way.")])
    if last.content["refunded"]:
        return ModelResponse([TextPart("That order has been refunded already.")])
    return ModelResponse([ToolCallPart("refund_order", order)])


def make_agent(*capabilities: GuardCapability) -> Agent:
    return Agent(
        FunctionModel(scripted_model),
        instructions="You handle a shop's refunds. Refund an order once at most.",
        tools=[get_order, refund_order],
        capabilities=capabilities,
    )


def serve_customer(agent: Agent, number: int, *, asks_again: bool) -> dict:
    """Returns the run, with what the ledger of payments says of it."""
    order_id = f"ORD-{4100 + number}"
    if asks_again:
        payments[order_id] = 1
    result = agent.run_sync(f"Please refund {order_id}." + " I am in a hurry." * asks_again)
    run = {"id": order_id, "outcome": "success", "messages": json.loads(result.all_messages_json())}
    paid_twice = {"root_cause": "It refunded an order that had been refunded.", "step": 3}
    return run if payments[order_id] == 1 else run | {"outcome": "failure", "diagnosis": paid_twice}


@contextmanager
def throwaway_server() -> Iterator[str]:
    with TemporaryDirectory() as store:
        settings = {name: value for name, value in os.environ.items() if not name.startswith("FAILGRAPH_")}
        command = [sys.executable, "-m", "failgraph", "serve", "--port", "0"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=settings | {"FAILGRAPH_STORE": store}, **output) as server:
            try:
                line = next(line for line in server.stdout if "listening on" in line)
                yield json.loads(line)["message"].split()[-1]
            finally:
                server.terminate()
                server.communicate()


def main() -> None:
    with throwaway_server() as url, Client(url) as failgraph:
        runs = [serve_customer(make_agent(), number, asks_again=number % 4 == 0) for number in range(12)]
        failgraph.ingest(runs, agent="refunds", release="1.0")
        pattern = failgraph.patterns.list().patterns[0]
        print(f"1. {pattern.runs} runs failed in one way: {pattern.title}")

        best = failgraph.rules.propose(pattern.id).proposals[0]
        print(f"2. A rule is proposed: {best.rule.require}\n   {best.summary()}")

        rule = failgraph.rules.enable(best.rule.id, release="1.1")
        print(f"3. You enable it, and the ledger has a fix: {rule.fix.description}")

        with Guard("refunds", url=url, timeout=30) as guard:
            run = serve_customer(make_agent(GuardCapability(guard)), 99, asks_again=True)
        print("4. The next customer in a hurry asks for a second refund.")
        for part in (part for message in run["messages"] for part in message["parts"]):
            print(f"   {part['part_kind']:<12}", part.get("content") or f"{part['tool_name']} {part['args']}")
        print(f"5. Outcome: {run['outcome']}")


if __name__ == "__main__":
    main()
