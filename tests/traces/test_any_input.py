"""Whatever the input, a reader yields runs that can be stored, or rejections."""

import copy
import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces import Redactor, assemble_trace, decode_otlp, dump_run, read_tools
from tests.properties import seeded
from tests.traces.reading import lines, only_run, read
from tests.traces.samples import GENAI, SAMPLES, TOOLS, otlp
from tests.traces.test_more_formats import FILES

REDACTOR = Redactor(b"secret")
ODD = [
    None,
    True,
    0,
    -1,
    1e300,
    10**40,
    float("nan"),
    "",
    "x",
    "\0\ud800",
    "{",
    "[{}]",
    "9" * 300,
    [],
    [None],
    [[]],
    [{}],
    {},
    {"a": {}},
]


def damaged(value, random):
    """A copy in which one value, at any depth and also inside JSON text, is odd or is one from elsewhere."""
    holder = [copy.deepcopy(value)]
    places = list(_places(holder))
    parent, key = random.choice(places)
    if isinstance(parent[key], str) and parent[key][:2] in ('{"', "[{") and random.random() < 0.8:
        parent[key] = json.dumps(damaged(json.loads(parent[key]), random))
    else:
        other, other_key = random.choice(places)
        parent[key] = copy.deepcopy(random.choice([*ODD, *[other[other_key]] * 5]))
    return holder[0]


def _places(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def assert_storable(items):
    assert items
    for run in (item for item in items if isinstance(item, Run)):
        assert only_run(dump_run(run)) == run
        redacted = REDACTOR.run(run)
        assert Run.model_validate_json(redacted.model_dump_json()) == redacted


@settings(seeded, max_examples=40)
@given(st.randoms(use_true_random=True))
def test_a_sample_with_wrong_values(random):
    for _, records, _ in SAMPLES.values():
        assert_storable(read(lines(*(damaged(record, random) for record in records))))


@settings(seeded, max_examples=25)
@given(st.randoms(use_true_random=True))
def test_an_agents_own_file_with_wrong_values(random):
    for file in (file for files in FILES.values() for file in files):
        records = [*map(json.loads, file.splitlines())] if isinstance(file, bytes) else [file]
        assert_storable(read(lines(*(damaged(record, random) for record in records))))


@settings(seeded, max_examples=250)
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 2000), st.integers(0, 50), st.binary(max_size=6))
def test_a_sample_with_wrong_bytes(name, start, length, noise):
    data = lines(*SAMPLES[name][1])

    assert_storable(read(data[:start] + noise + data[start + length :]))


@settings(seeded, max_examples=250)
@given(st.sampled_from([b"", b"\n", b"\x1f\x8b", b"\xff\xfe", b"\0\0\0\x05\n"]), st.binary(max_size=40))
def test_any_bytes(opening, rest):
    assert_storable(read(opening + rest))


@settings(seeded, max_examples=250)
@given(st.randoms(use_true_random=True))
def test_an_otlp_request_or_a_tool_list_with_wrong_values(random):
    with suppress(InvalidInput):
        spans = decode_otlp(lines(damaged(otlp(GENAI), random)), protobuf=False).spans
        assert_storable([assemble_trace(map(REDACTOR.span, spans))])
    with suppress(InvalidInput):
        assert all(tool.name for tool in read_tools(damaged(TOOLS, random)))


FRAGMENTS = [
    "password", "token", "=", ": ", '"', "'", "\\", "\n", " ", "@", "a@b.co", "hunter22", "4111111111111111",
    "Bearer ", "sk-" + "a1" * 10, "://u:", "[EMAIL:0123456789ab]", ".", " is ",
]  # fmt: skip


@settings(seeded, max_examples=250)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_redaction_is_idempotent_and_keeps_json_valid(text):
    redacted = REDACTOR.text(text)

    assert REDACTOR.text(redacted) == redacted
    assert json.loads(REDACTOR.text(json.dumps({"text": text}))) == {"text": redacted}
