"""From failing runs to a fix that holds, with no key.

The model is a script with a planted flaw: it makes up a booking number, unless told to look it up.
"""

from tempfile import TemporaryDirectory

from failgraph import Failgraph, improve, rerun

PROMPT, EDIT = "You cancel hotel bookings.", "Look the booking up before you cancel it."


def model(request):
    prompt, said, *results = (m["content"] for m in request["messages"] if m["role"] != "assistant")
    guest, _, booking = said.removeprefix("Cancel for ").partition(", booking ")
    if results and not results[-1].startswith("BK-"):
        return {"role": "assistant", "content": "It is cancelled." if results[-1] == "ok" else "I could not."}
    if EDIT in prompt and not (booking or results):
        call = {"name": "find_booking", "arguments": {"guest": guest}}
    else:
        call = {"name": "cancel_booking", "arguments": {"booking": [booking or "BK-99999", *results][-1]}}
    return {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}


def hotel(name, arguments):
    if name == "find_booking":
        return f"BK-7{arguments['guest'][-4:]}"
    return "Error: booking not found" if arguments["booking"] == "BK-99999" else "ok"


def agent(prompt, said, tool=hotel):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": said}]
    while "tool_calls" in (reply := model({"messages": messages})):
        call = reply["tool_calls"][0]["function"]
        messages += [reply, {"role": "tool", "content": tool(call["name"], call["arguments"])}]
    return [*messages, reply]


def evaluation(release, prompt):
    for n in range(1000, 1024):
        guest, booking = f"guest {n}", f"BK-7{n}"
        key = [{"name": "find_booking", "arguments": {"guest": guest}}] * (n % 2)
        key += [{"name": "cancel_booking", "arguments": {"booking": booking}}]
        messages = agent(prompt, f"Cancel for {guest}" + ("" if n % 2 else f", booking {booking}"))
        outcome = "success" if messages[-2]["content"] == "ok" else "failure"
        about = {"agent": "hotel", "release": release, "task": guest, "expected": {"tool_calls": key}}
        yield about | {"messages": messages, "outcome": outcome}


def run_case(record):
    def tool(name, arguments):
        return record.call(name, arguments, otherwise=lambda: hotel(name, arguments))

    return agent(f"{PROMPT}\n{EDIT}", record.request, tool)[-1]["content"]


with TemporaryDirectory() as folder, Failgraph(folder) as graph:
    graph.ingest(evaluation("1.0", PROMPT))
    [pattern] = graph.patterns.list().patterns

    found = improve(graph, pattern.id, respond=model, edits=["Be careful.", EDIT])
    print(found.diff, *found.evidence(), sep="\n")
    assert (found.verdict, found.edit.text) == ("proved", EDIT)

    rerun(graph, graph.patterns.cases(pattern.id), run_case, release="pr-1").assert_passed()

    graph.ingest(evaluation("1.1", f"{PROMPT}\n{EDIT}"))
    [fix] = graph.fixes.list().fixes
    print(f"{fix.release}: {fix.state}")
