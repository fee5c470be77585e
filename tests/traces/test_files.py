import gzip
import io
import json
import tracemalloc

import pytest

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces import MAX_STEPS, decode_text, decoding, parse_json, read_runs
from failgraph.traces.compression import zstd
from failgraph.traces.files import records, spool
from failgraph.traces.limits import MAX_REJECTIONS_IN_A_ROW, MAX_REPORTED_REJECTIONS
from tests.traces.reading import HELLO, lines, only_rejection, only_run, outline, read
from tests.traces.samples import GENAI, STORY

RUNS = [{"id": number, "messages": [{"role": "user", "content": "café\u2028☕"}]} for number in (1, 2)]
LAYOUTS = {
    "lines": "\n".join(json.dumps(run, ensure_ascii=False) for run in RUNS),
    "array": json.dumps(RUNS, ensure_ascii=False, indent=2),
    "unindented array": json.dumps(RUNS, ensure_ascii=False, indent=0),
    "an item a line": "[\n" + ",\n".join(map(json.dumps, RUNS)) + "\n]",
}
SAVES = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a bom": lambda text: f"\n{text}".encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n \n") + "\n\n").encode(),
    "zstd": lambda text: zstd.compress(text.encode()),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


class Pipe:
    """Gives a few bytes at a time and cannot seek."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size):
        return self._data.read(min(size, 3))


class Endless:
    def __init__(self, pattern):
        self._pattern, self.taken = pattern, 0

    def read(self, size):
        data = self._pattern * (size // len(self._pattern))
        self.taken += len(data)
        return data


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_ordinary_files_read_like_clean_ones(layout, save):
    data = SAVES[save](LAYOUTS[layout])

    for source in (data, Pipe(data)):
        found = [(run.external_id, run.steps[0].content) for run in read_runs(source, "file")]
        assert found == [("1", "café\u2028☕"), ("2", "café\u2028☕")]


def test_files_joined_with_cat_keep_their_runs():
    assert [run.external_id for run in read(b"".join(b"\xef\xbb\xbf" + lines(run) for run in RUNS))] == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    "bad", [b"{", b'{"messages": [', b"oops", b"7", b"{}", b'{"a": "caf\xe9"}', b"[" * 5000]
)
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_bad_line_costs_only_itself(bad, line):
    written = lines(*RUNS).splitlines()
    written.insert(line - 1, bad)
    items = read(b"\n".join(written))

    assert [isinstance(item, Run) for item in items] == [number != line for number in (1, 2, 3)]
    assert [item.place for item in items] == ["file line 1", "file line 2", "file line 3"]


@pytest.mark.parametrize(
    ("data", "detail"),
    [
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf \n", "the file is empty"),
        (b'{"messages": [],}', "column 17: remove the comma"),
        (b"// runs\n[\n]", "JSON allows no comments"),
        (b"```json\n[\n]\n```", "remove the Markdown fence"),
        (b"[]", "the list is empty"),
        (b'{"weather": "fine"}', "not a known trace format"),
        (b"id,text\n1,hello\n", "it has the fields id, text, and no messages"),
        (b"Dear diary\nToday it rained.", "it looks like plain text"),
        (b"<html></html>", "it looks like HTML"),
        (b"SQLite format 3\0", "export its table"),
        (b"PAR1 and no more", "Parquet file is cut off"),
        (lines(*[{"level": 1}] * 209), "it has the fields level"),
        (b'[\n {"messages": [\n  {"role": "us', "cut off at line 3, column 12"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "save the file as UTF-8"),
        ('["a\ud83d"]'.encode("utf-16", "surrogatepass"), "not valid UTF-8 or UTF-16"),
        ('["a\ud83d"]'.encode("utf-8", "surrogatepass"), "not valid UTF-8 or UTF-16"),
        (LAYOUTS["array"].encode("utf-16")[:-1], "not valid UTF-8 or UTF-16"),
        (gzip.compress(LAYOUTS["array"].encode())[:-20], "the compressed data is cut off"),
        (b"\x1f\x8b" + b"x" * 40, "the compressed data is damaged"),
        (b"PK\x03\x04rest", "a zip archive"),
        (b"\n\x85\x01\n\x10\x1a", "cut off or damaged"),
    ],
)
def test_an_unusable_file_gets_one_message_with_its_cause(data, detail):
    assert detail in only_rejection(data).detail


def test_a_cut_off_archive_keeps_the_runs_before_the_cut():
    many = lines(*({"id": number, "messages": HELLO} for number in range(100)))
    *runs, _cut_line, rejection = read(gzip.compress(many)[:-30])

    assert len(runs) > 50
    assert all(isinstance(run, Run) for run in runs)
    assert "cut off" in rejection.detail


def test_a_long_run_is_read_and_one_past_the_limit_is_not():
    assert len(only_run(lines(HELLO * 2500)).steps) == 5000
    assert only_rejection(lines(HELLO[:1] * (MAX_STEPS + 1))).reason == "too_large"


def test_a_gzip_bomb_is_refused_before_any_run_and_without_being_held():
    bomb = gzip.compress(lines(*RUNS)) + gzip.compress(b" " * 2**20) * 64
    tracemalloc.start()
    rejection = only_rejection(bomb, max_bytes=32 * 2**20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (rejection.reason, "32 MB" in rejection.detail) == ("too_large", True)
    assert peak < 8 * 2**20


@pytest.mark.parametrize("pattern", [b"x", b" [\n"])
def test_an_endless_line_or_document_is_given_up(pattern, monkeypatch):
    monkeypatch.setattr(records, "MAX_REQUEST_BYTES", 2**20)
    [rejection] = read_runs(Endless(pattern), "file")

    assert rejection.reason == "too_large"


def test_lines_are_read_as_they_are_needed():
    source = Endless(lines({"messages": HELLO}))

    assert isinstance(next(read_runs(source, "file")), Run)
    assert source.taken < 8 * 2**20


def test_many_bad_lines_are_given_up_and_not_all_listed():
    items = read(lines(HELLO) + b"{}\n" * 2 * MAX_REJECTIONS_IN_A_ROW)[1:]

    assert len(items) == MAX_REPORTED_REJECTIONS + 2
    assert items[-2].detail == f"stopped after {MAX_REJECTIONS_IN_A_ROW:,} bad records in a row"
    assert items[-1].detail == "9,000 more records could not be read"


def test_values_are_counted_before_they_are_built_but_not_inside_strings(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_VALUES", 50)

    assert only_rejection([{}] * 50).reason == "too_large"
    assert only_run([{"role": "user", "content": '{"a", [' * 100}])


def test_spans_wait_on_disk_when_they_outgrow_memory(monkeypatch):
    monkeypatch.setattr(spool, "SPOOL_BYTES", 10)

    assert outline(only_run(lines(*GENAI))) == STORY


def test_a_trace_with_too_many_spans_is_refused(monkeypatch):
    monkeypatch.setattr(spool, "MAX_SPANS", 2)

    assert only_rejection(lines(*GENAI)).reason == "too_large"


def test_prompts_and_small_bodies_are_decoded_like_traces():
    assert decode_text("a\r\nb".encode("utf-16")) == "a\nb"
    assert parse_json(b'\xef\xbb\xbf{"a": [1]}') == {"a": [1]}
    for bad in (b"", b"{} {}", b"{", b'"\xe9"', '"\ud83d"'.encode("utf-16", "surrogatepass")):
        with pytest.raises(InvalidInput):
            parse_json(bad)
