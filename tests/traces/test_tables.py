"""CSV and Parquet, and records whose fields are named by a mapping."""

import io
import json
import shlex

import pandas
import pytest

from failgraph.graph_schema import InvalidInput
from failgraph.traces import read_path, read_uploads
from tests.traces.reading import HELLO, lines, only_rejection, only_run, outline, read, write

GREETING = ["user: Hello.", "assistant: Hi."]


def as_csv(rows, **options):
    return pandas.DataFrame(rows).to_csv(index=False, **options).encode()


def as_parquet(rows):
    return pandas.DataFrame(rows).to_parquet()


SAVES = [as_csv, lambda rows: b"\xef\xbb\xbfMy export\r\n\r\n" + as_csv(rows, sep=";"), as_parquet]


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("messages", [HELLO, json.dumps(HELLO)])
def test_a_row_for_each_run(save, messages):
    runs = read(save([{"id": f"0{n}", "release": "1.10", "reward": n, "messages": messages} for n in (0, 1)]))

    assert [(run.external_id, run.release, run.outcome, outline(run)) for run in runs] == [
        ("00", "1.10", "failure", GREETING),
        ("01", "1.10", "success", GREETING),
    ]


@pytest.mark.parametrize("save", SAVES)
def test_a_row_for_each_message_in_any_order(save):
    rows = [
        {
            "Conversation ID": chat,
            "Turn": turn,
            "Role": said["role"],
            "Content": said["content"],
            "Outcome": outcome,
        }
        for turn, said, outcome in [(2, HELLO[1], "failed"), (1, HELLO[0], None)]
        for chat in "ab"
    ]

    assert [(run.session, run.outcome, outline(run)) for run in read(save(rows))] == [
        (chat, "failure", GREETING) for chat in "ab"
    ]


@pytest.mark.parametrize("save", SAVES)
def test_phoenixs_data_frame_of_spans(save):
    def dotted(message):
        return [{f"message.{key}": value for key, value in message.items()}]

    span = {"context.trace_id": "a1", "context.span_id": "b1", "span_kind": "LLM", "parent_id": None}
    span |= {"start_time": pandas.Timestamp("2026-03-01T09:00:00.123456789Z"), "attributes.user.id": "ann"}
    span |= {
        "attributes.llm.input_messages": dotted(HELLO[0]),
        "attributes.llm.output_messages": dotted(HELLO[1]),
    }
    run = only_run(save([span | {"attributes.llm.token_count.prompt": 9.0}]))

    assert (outline(run), run.user, run.usage.input_tokens, run.started_at.hour) == (GREETING, "ann", 9, 9)


@pytest.mark.parametrize("save", SAVES)
def test_phoenix_gives_one_nested_column_to_attributes_that_are_not_openinferences(save):
    messages = {
        side: {"messages": json.dumps([said])} for side, said in zip(["input", "output"], HELLO, strict=True)
    }
    span = {"context.trace_id": "a1", "context.span_id": "b1", "span_kind": "LLM"}
    span |= {"attributes.gen_ai": messages, "attributes.output.value": '{"model": "m"}'}
    run = only_run(save([span | {"attributes.failgraph": {"outcome": "failure"}}]))

    assert (outline(run), run.outcome) == (GREETING, "failure")


def test_langfuses_tables_of_traces_observations_and_scores(tmp_path):
    trace = "0123456789abcdef"
    call = {"id": "o1", "trace_id": trace, "type": "GENERATION", "level": "DEFAULT", "output": "Hi."}
    tables = {
        "traces/1.csv": {"id": trace, "name": "greeter", "bookmarked": False, "user_id": "ann"},
        "observations/1.csv": call | {"input": json.dumps(HELLO[:1]), "usage_details": '{"input": 9}'},
        "scores/1.csv": {
            "id": "s1",
            "trace_id": trace,
            "name": "correct",
            "value": 0,
            "data_type": "NUMERIC",
        },
        "prices.csv": {"model": "m", "price": 3},
    }
    write(tmp_path, {name: as_csv([row]) for name, row in tables.items()})
    [run] = read_path(tmp_path)

    assert (outline(run), run.agent, run.user, run.outcome) == (GREETING, "greeter", "ann", "failure")
    assert run.usage.input_tokens == 9


@pytest.mark.parametrize("spell", [json.dumps, lambda cell: cell if type(cell) is str else json.dumps(cell)])
def test_an_export_from_langfuses_pages_has_a_column_for_each_score(spell):
    trace = {"id": "t1", "name": "greeter", "bookmarked": False, "input": json.dumps(HELLO[:1])}
    trace |= {"output": "Hi.", "correctness": [0], "tone": [1]}
    run = only_run(as_csv([{column: spell(cell) for column, cell in trace.items()}]))

    assert (run.external_id, run.agent, run.outcome, outline(run)) == ("t1", "greeter", "failure", GREETING)


def test_a_column_may_stand_twice_if_its_cells_agree():
    run, bad = read(b"id,messages,id\n1,\"[{'role': 'user'}]\",1\n2,\"[{'role': 'user'}]\",3\n")

    assert (run.external_id, bad.detail) == ("1", "two columns are named id")


def test_a_spreadsheets_decimal_comma_is_read_and_its_ambiguous_date_is_named():
    run = only_run(
        as_csv([{"messages": HELLO, "reward": 0.5, "started_at": "01/02/2026"}], sep=";", decimal=",")
    )

    assert (run.outcome, run.started_at, "started_at was not read" in run.notes[0]) == ("failure", None, True)


def test_a_bad_row_costs_only_itself_and_a_result_stays_as_written():
    bad, run = read(b'role,content\nuser,Hello, you\ntool,"{""a"":1}"\n')

    assert (bad.place, run.steps[0].content, run.incomplete) == ("file line 2", '{"a":1}', True)


def test_parquet_is_limited_by_what_it_unpacks_to():
    rejection, *_ = read(as_parquet([{"role": "user", "content": "x" * 5000}] * 100), max_bytes=50_000)

    assert rejection.reason == "too_large"


TURNS = [{"speaker": said["role"], "body": said["content"]} for said in HELLO]
OWN_SHAPES = [
    lines({"uuid": "r1", "grade": {"passed": False}, "log": {"chat": HELLO}}),
    lines({"export": [{"run_id": "r1", "ok": 0, "turns": TURNS}]}),
    as_csv([{"ID": "r1", "Question": "Hello.", "Answer": "Hi.", "Correct": "no"}]),
    as_csv([{"chat_id": "r1", "status": "failed", **turn} for turn in TURNS]),
]


@pytest.mark.parametrize("data", OWN_SHAPES)
def test_the_suggested_mapping_reads_the_file(data):
    options = shlex.split(only_rejection(data).detail.partition("; try ")[2])
    run = only_run(data, map=options[1::2])

    assert (run.external_id, run.outcome, outline(run)) == ("r1", "failure", GREETING)


def test_a_mapping_adds_facts_to_a_known_format():
    record = {"messages": HELLO, "outcome": "all done", "build": {"tag": 1.5}, "who": ["ann"]}
    run = only_run(record, map={"outcome": "outcome == 'all done'", "release": "build.tag", "user": "who[0]"})

    assert (run.outcome, run.release, run.user) == ("success", "1.5", "ann")


def test_a_path_that_leads_nowhere_is_an_error():
    _, rejection = read({"messages": HELLO}, map=["task=tsak"])

    assert (rejection.place, rejection.detail) == ("--map task=tsak", "no record has this path")


@pytest.mark.parametrize("pair", ["colour=a", "messages", "messages=a[", "id="])
def test_a_bad_mapping_is_refused(pair):
    with pytest.raises(InvalidInput):
        read(HELLO, map=[pair])


def test_uploads_stay_in_their_folder_and_each_file_left_out_is_named():
    files = {
        "../../a.txt": lines(HELLO),
        "logs/b.json": lines(HELLO),
        "logs/notes.md": b"#",
        "logs/c.json": b"{",
    }
    items = read_uploads([(name, io.BytesIO(data)) for name, data in files.items()])

    assert [(item.place, hasattr(item, "steps")) for item in items] == [
        ("a.txt line 1", True),
        ("logs/b.json line 1", True),
        ("logs/c.json", False),
        ("logs/notes.md", False),
    ]


def test_python_and_rest_take_the_same_mapping(embedded, http):
    record = {"ref": "r1", "log": HELLO}
    [sent] = http.post("/api/v1/runs?map=messages=log&map=id=ref", json=record).json()["runs"]
    [again] = embedded.ingest(record, map={"messages": "log", "id": "ref"}).runs

    assert (sent["external_id"], again.id, again.status) == ("r1", sent["id"], "unchanged")


def test_a_mapped_record_keeps_its_prompt_and_session_and_may_have_a_graders_label():
    turns = [{"role": "customer", "content": "Hello."}, {"role": "bot", "content": "Hi."}]
    record = {"log": {"turns": turns}, "system": "Be brief.", "session_id": "s1", "grade": "Incorrect"}
    run = only_run(record, map=["messages=$.log.turns", "outcome=grade"])

    assert outline(run) == ["system: Be brief.", "user: Hello.", "assistant: Hi."]
    assert (run.session, run.outcome) == ("s1", "failure")
