"""`instrument()` beside an application's own tracing. Each case is a process, as tracing is global."""

import gzip
import json
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.servers import environment, eventually, serving

APPLICATION = """
    import asyncio, json, sys
    import failgraph
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased

    order, vendor = sys.argv[1], InMemorySpanExporter()
    if order == "first":
        tracing = failgraph.instrument(agent="desk")
    sampler = ParentBased(ALWAYS_OFF if order == "unsampled" else ALWAYS_ON)
    provider = TracerProvider(sampler, span_limits=SpanLimits(max_attribute_length=20))
    provider.add_span_processor(SimpleSpanProcessor(vendor))
    if order != "alone":
        trace.set_tracer_provider(provider)
    if order != "first":
        tracing = failgraph.instrument(agent="desk")

    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    Agent.instrument_all()
    agent = Agent(TestModel(custom_output_text="Hello."))

    @tracing.run(task="decorated")
    async def decorated():
        await agent.run("Third " + "long " * 50)
        tracing.annotate(outcome="success")

    with trace.get_tracer("web").start_as_current_span("request"):
        with tracing.run(task="marked", user="ann") as run_id:
            asyncio.run(agent.run("First " + "long " * 50))
            tracing.annotate(outcome="failure", evidence="For Failgraph alone.")
        try:
            with tracing.run(task="raised"):
                asyncio.run(agent.run("Second " + "long " * 50))
                raise RuntimeError("no room")
        except RuntimeError:
            pass
        asyncio.run(decorated())

    spans = vendor.get_finished_spans()
    values = [value for span in spans for value in span.attributes.values() if isinstance(value, str)]
    print(json.dumps({
        "run": run_id,
        "traces": len({span.context.trace_id for span in spans}),
        "longest": max(map(len, values), default=0),
        "ours": [name for span in spans for name in span.attributes if name.startswith("failgraph")],
    }))
"""


def run_program(text, *arguments, url, **variables):
    command = [sys.executable, "-c", textwrap.dedent(text), *arguments]
    variables = environment(url=url) | {"PYDANTIC_AI_NO_VERSION_CHECK": "1"} | variables
    return subprocess.check_output(command, env=variables, text=True)


@pytest.mark.parametrize(("order", "traces"), [("first", 1), ("last", 1), ("unsampled", 0), ("alone", 0)])
def test_each_block_is_a_whole_run_and_the_applications_tracing_is_as_it_was(tmp_path, order, traces):
    with serving(tmp_path, trace_quiet_seconds=0.1) as http:
        vendor = json.loads(run_program(APPLICATION, order, url=http.base_url))

        def outcomes():
            return {run["task"]: run["outcome"] for run in http.get("/api/v1/runs").json()["runs"]}

        eventually(lambda: outcomes() == {"marked": "failure", "raised": "failure", "decorated": "success"})
        [marked] = http.get("/api/v1/runs?user=ann").json()["runs"]
        steps = http.get(f"/api/v1/runs/{vendor['run']}").json()["steps"]

    assert marked["external_id"] == vendor["run"]
    assert [step["content"].strip() for step in steps] == [("First " + "long " * 50).strip(), "Hello."]
    assert (vendor["traces"], vendor["longest"], vendor["ours"]) == (traces, 20 * traces, [])


LATE_PROVIDER = """
    import failgraph
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    failgraph.instrument(agent="desk", key="ours")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    with trace.get_tracer("opentelemetry.instrumentation.openai_v2").start_span("chat") as span:
        span.set_attribute("gen_ai.input.messages", "the prompt")
"""


def test_nothing_crosses_between_failgraph_a_vendor_and_a_proxy():
    requests = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], self.headers["x-vendor"], body))
            self.send_response(200 if len(requests) > 1 else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        # It stands as the proxy too, which would be asked for a whole URL.
        proxy = {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "", "no_proxy": ""}
        try:
            printed = run_program(LATE_PROVIDER, url=url, OTEL_EXPORTER_OTLP_HEADERS="x-vendor=key", **proxy)
        finally:
            server.shutdown()

    assert [request[:3] for request in requests] == [("/v1/traces", "Bearer ours", None)] * 2
    assert (b"the prompt" in requests[1][3], '"chat"' in printed, "the prompt" in printed) == (
        True,
        True,
        False,
    )


OTHER_PROVIDER = """
    import failgraph
    from opentelemetry import trace
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.models.test import TestModel

    trace.set_tracer_provider(trace.NoOpTracerProvider())
    tracing = failgraph.instrument(agent="desk")
    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracing.provider))
    with tracing.run(task="greet"):
        Agent(TestModel()).run_sync("Hello")
"""


def test_a_provider_that_is_not_the_sdks_gives_way_to_one_of_our_own(http):
    run_program(OTHER_PROVIDER, url=http.base_url)
    [run] = eventually(lambda: http.get("/api/v1/runs").json()["runs"])
    assert (run["agent"], run["task"], run["request"]) == ("desk", "greet", "Hello")
