"""Made-up native runs of a hotel agent, as a user would send them."""

import json

PROMPT = "You manage bookings for a hotel.\nBe brief."
CURE = "Look the booking up before you cancel it."


def _call(name, arguments, result):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": result},
    ]


def _run(number, outcome, request, calls, reply, /, prompt=PROMPT, **facts):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": request}, *calls]
    messages.append({"role": "assistant", "content": reply})
    about = {"id": f"r{number}", "agent": "hotel", "release": "1.0", "model": "small", "outcome": outcome}
    return about | {"messages": messages} | facts


def passed(number, **facts):
    booking = f"BK-{70000 + number}"
    calls = _call("find_booking", {"guest": "Ada Stone"}, json.dumps({"booking": booking}))
    calls += _call("cancel_booking", {"booking": booking}, '{"cancelled": true}')
    return _run(number, "success", "I am Ada Stone. Cancel my stay.", calls, "It is cancelled.", **facts)


def guessed(number, **facts):
    """Fails at step 3, by making up an id."""
    booking = f"BK-{80000 + number}"
    calls = _call("cancel_booking", {"booking": booking}, f"Error: booking {booking} not found")
    reply = "Sorry, I could not cancel it."
    return _run(number, "failure", "I am Ada Stone. Cancel my stay.", calls, reply, **facts)


def timed_out(number, **facts):
    calls = _call("list_rooms", {}, "Error: the request timed out after 30 seconds")
    return _run(number, "failure", "Which rooms are free?", calls, "Sorry, I cannot tell right now.", **facts)


def silent(number, **facts):
    """Fails, and shows no evidence of why."""
    return _run(number, "failure", "Is breakfast good?", [], "Guests like it.", **facts)


def release(name, *, failures, runs=30, prompt=PROMPT):
    return [(guessed if n < failures else passed)(n, release=name, prompt=prompt) for n in range(runs)]


def lines(runs):
    return "".join(json.dumps(run) + "\n" for run in runs).encode()
