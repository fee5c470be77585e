"""Made-up runs of a shop's agent. The lookup is step 2, and the first refund step 4."""

from tests.builders import call, make_run, say, user

REQUEST = "My kettle arrived broken, please refund order"


def _run(number, request, *turns):
    order = {"order_id": f"A{7000 + number}"}
    return make_run(user(f"{request} {order['order_id']}."), call("get_order", order), *turns)


def _refund(number, **result):
    return call("refund_order", {"order_id": f"A{7000 + number}"}, **result)


def refunded(number, request=REQUEST):
    return _run(number, request, _refund(number), say("Your refund is on its way."))


def refunded_twice(number, request=REQUEST):
    return _run(number, request, _refund(number), _refund(number), say("Your refund is on its way."))


def never_refunded(number, request=REQUEST):
    return _run(number, request, say("Your refund is on its way."))


def refund_failed(number, request=REQUEST, error="Payment gateway timed out after {}s", retry=False):
    failure = _refund(number, result=error.format(30 + number), error=True)
    return _run(number, request, failure, _refund(number) if retry else [], say("That is all I can do."))
