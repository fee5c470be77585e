from failgraph.graph_schema import Evaluation, GivenDiagnosis, ToolCall, ValidationLog
from failgraph.memory.matching.signatures import masked_error, sign
from failgraph.memory.matching.words import content_words
from tests.builders import call, make_run, user
from tests.memory.matching.shop_runs import refund_failed

NO_LOG = ValidationLog()


def test_a_signature_is_as_version_one_stored_it():
    """A change here needs a new SIGNATURE_VERSION."""
    broken = Evaluation(constraint_id="confirm", status="violated", step=4, tool="refund_order")
    signature = sign(refund_failed(1, retry=True), ValidationLog(evaluations=[broken]))
    assert signature.request == "kettle arrived broken refund order"
    assert signature.values == ["order_id=A7001"]
    assert signature.actions == [
        "changed refund_order",
        "error Payment gateway timed out after <n>s",
        "message user",
        "call get_order",
        "recovered refund_order",
        "call refund_order",
        "message assistant",
        "broke confirm refund_order ",
        "order start refund_order",
        "order refund_order end",
    ]


def test_labels_and_ids_leave_a_signature_alone():
    run = refund_failed(1)
    labels = {"outcome": "failure", "external_id": "x", "diagnosis": GivenDiagnosis(root_cause="why", step=2)}
    assert sign(run.model_copy(update=labels), NO_LOG) == sign(run, NO_LOG)


def test_words_leave_out_identifiers_dates_and_amounts_in_any_script():
    assert content_words("Refund $40.50 to ann_lee_77 [EMAIL:0abcdef123] by Monday 3 March") == ["refund"]
    assert content_words("Größe ändern 注文取消") == ["größe", "ändern", "注文", "取消"]


def test_parallel_calls_get_their_own_results():
    calls = [ToolCall(id=name, name="delete_file", arguments={"name": name}) for name in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "b", "content": "denied", "is_error": True},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
    ]
    moments = sign(make_run([{"role": "assistant", "tool_calls": calls}], results), NO_LOG).moments
    assert [(m.kind, m.result_step, m.changes_state) for m in moments] == [
        ("call", 3, True),
        ("error", 2, False),
    ]


def test_a_long_traceback_keeps_the_error_at_its_end():
    assert masked_error("Traceback\n" + "  File line\n" * 100_000 + "KeyError: total").endswith(
        "KeyError: total"
    )


def test_what_is_stored_of_a_long_run_is_bounded():
    run = make_run(user("go"), *(call(f"set_{n}", {"value": n}) for n in range(1000)))
    signature = sign(run, NO_LOG)
    assert (len(signature.actions), len(signature.values)) == (200, 100)
