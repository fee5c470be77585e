"""An OpenAI-compatible server that records requests and answers from a script. It tests plumbing only.

with ScriptedLlm() as llm:
    llm.script(Response(status=429, headers={"Retry-After": "1"}))  # the next request of any kind
    llm.answers["reading"] = lambda request: reading(request, category="invented_information")
    llm.answers["policy"] = Response(status=500)  # every request of that kind
    settings = llm.settings()  # or put llm.environment() into a process's variables
"""

import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from failgraph.llm import LlmSettings


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        return "".join(message["content"] for message in self.body["messages"])

    @property
    def material(self):
        return self.body["messages"][-1]["content"]

    @property
    def kind(self):
        """`policy`, `expectations` or, for any other question too, `reading`."""
        if self.prompt.startswith("You turn"):
            return "policy"
        return "expectations" if self.prompt.startswith("You write") else "reading"

    def section(self, heading):
        """The lines under a heading of the material."""
        return self.material.partition(f"# {heading}")[2].partition("\n\n")[0].split("\n")[1:]


@dataclass
class Response:
    content: object = None
    """Text, or a value to send as JSON. None is a valid answer. With an error status, its message."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    trickle: bool = False
    """Sends a space every few milliseconds, and never ends."""
    finish_reason: str = "stop"
    body: bytes | None = None
    """Sent in place of a chat completion."""


def rule(**fields):
    words = {"when": "always", "must": "Keep to the task.", "kind": "output", "scope": "step"}
    return words | {"when_cel": "", "must_cel": ""} | fields


def policy(request):
    """One rule in words for each of the prompt's first 25 lines."""
    lines = [line.removeprefix("> ") for line in request.section("System prompt")]
    return {"rules": [rule(quote=line[:200], must=line[:200]) for line in lines if len(line) > 15][:25]}


def expectations(request):
    return {
        "expected_plan": "Look up the facts, confirm the change, and then make it.",
        "expected_final_state": "The request is carried out, and the user has been told so.",
        "rules": [],
    }


def reading(request, **fields):
    """Blames the agent's last step of a run that is reported as failed, and passes any other."""
    steps = re.findall(r"^\[(\d+)\] (\w+)[^:\n]*: (.*\w.*)$", request.material, re.MULTILINE)
    steps = [step for step in steps if not step[2].startswith("(the same as")]
    number, _, text = ([step for step in steps if step[1] == "assistant"] or steps)[-1]
    return {
        "reasoning": "Scripted.",
        "answer": "failed" if "The run is reported as failed." in request.material else "did_not_fail",
        "confidence": "medium",
        "cause": "The agent stopped before the task was done.",
        "step": int(number),
        "quote": text[:60],
        "category": "plan_adherence",
        "mechanism": "Ended its turn with the work unfinished",
        "title": "Stopped before the task was done",
        "fix": "Have the agent check the request before it ends.",
        "same_as": "",
    } | fields


_VALID = {"policy": policy, "expectations": expectations, "reading": reading}


class ScriptedLlm:
    """An answer is a `Response`, its content alone, or a function from the `Request` to either."""

    def __init__(self):
        self.requests = []
        self.answers = dict(_VALID)
        self._script = deque()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.llm = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers):
        """Answer the next requests with these, in order."""
        self._script.extend(answers)

    def settings(self, **overrides):
        return LlmSettings(**{"model": "scripted", "base_url": self.url, "retries": 0} | overrides)

    def environment(self):
        return {
            "FAILGRAPH_LLM_MODEL": "scripted",
            "FAILGRAPH_LLM_BASE_URL": self.url,
            "FAILGRAPH_LLM_RETRIES": "0",
        }

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self._script.popleft() if self._script else self.answers[request.kind]
        answer = answer(request) if callable(answer) else answer
        response = answer if isinstance(answer, Response) else Response(answer)
        self._closing.wait(response.delay)
        return response


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        response = self.server.llm.respond(request)
        content = response.body or json.dumps(_document(request, response)).encode()
        self.send_response(response.status)
        for name, value in ({"Content-Type": "application/json"} | response.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(10**6 if response.trickle else len(content)))
        with suppress(ConnectionError):  # the client has timed out
            self.end_headers()
            while response.trickle and not self.server.llm._closing.wait(0.01):
                self.wfile.write(b" ")
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _document(request, response):
    if response.status != 200:
        return {"error": {"message": response.content or "scripted failure"}}
    content = _VALID[request.kind](request) if response.content is None else response.content
    text = content if isinstance(content, str) else json.dumps(content)
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": response.finish_reason}
    usage = {"prompt_tokens": len(request.prompt) // 4, "completion_tokens": len(text) // 4}
    return {"object": "chat.completion", "choices": [choice], "usage": usage}
