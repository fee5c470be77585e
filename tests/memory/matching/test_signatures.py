from failgraph.analysis import analyse
from failgraph.graph_schema import Evaluation, GivenDiagnosis, ToolCall, ValidationLog
from failgraph.graph_schema.runs import Expected
from failgraph.memory.matching import exemplar_of, signatures
from failgraph.storage.models import RunNode
from failgraph.storage.models.exemplars import pack_terms, pack_words
from tests.builders import call, make_run, say, user
from tests.memory.matching.shop_runs import refund_failed


def sign(run, *broken):
    return signatures.sign(analyse(run), ValidationLog(evaluations=list(broken)))


def test_a_signature_is_as_stores_hold_it():
    """A change here needs a migration, or a new SIGNATURE_VERSION."""
    broken = Evaluation(constraint_id="confirm", status="violated", step=4, tool="refund_order")
    signature = sign(refund_failed(1, retry=True, error="Gateway is down"), broken)
    assert signature.asked == pack_words(["kettle", "arrived", "broken", "refund", "order"])
    assert signature.values == pack_words(["A7001"])
    assert signature.actions == pack_terms(
        [
            "changed refund_order",
            "error gateway is down",
            "message user",
            "call get_order",
            "recovered refund_order",
            "call refund_order",
            "message assistant",
            "broke confirm",
            "broke confirm refund_order ",
            "order start refund_order",
            "order refund_order end",
        ]
    )


def test_labels_and_ids_leave_a_signature_alone():
    run = refund_failed(1)
    labels = {"outcome": "failure", "external_id": "x", "diagnosis": GivenDiagnosis(root_cause="why", step=2)}
    labels |= {"expected": Expected(answer="refunded"), "evidence": "The grader saw no refund."}
    assert sign(run.model_copy(update=labels)) == sign(run)


def test_parallel_calls_get_their_own_results():
    calls = [ToolCall(id=name, name="delete_file", arguments={"name": name}) for name in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "b", "content": "denied", "is_error": True},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
    ]
    events = sign(make_run([{"role": "assistant", "tool_calls": calls}], results)).events
    assert [(m.kind, m.result_step, m.changes_state) for m in events] == [
        ("call", 3, True),
        ("error", 2, False),
    ]


def test_what_is_stored_of_a_long_run_is_bounded():
    words = (say(" ".join(f"word{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(150))),)
    run = make_run(user("go"), *words, *(call(f"set_{n % 10}", {"id": f"A{n:05}"}) for n in range(1000)))
    node = RunNode(id="run", team="team", agent="agent", config_id="config", tally_id="tally")
    assert len(exemplar_of(node, sign(run)).model_dump_json()) < 1700
