from failgraph.api.web.passages import LONGEST, arguments_text, passage
from failgraph.graph_schema import ToolCall


def marked(pieces):
    return "".join(f"[{piece.text}]" if piece.quoted else piece.text for piece in pieces)


def test_overlapping_quotes_become_one_mark():
    assert marked(passage("one two three", ["one t", "two", "", "absent"]).pieces) == "[one two] three"


def test_a_folded_text_shows_its_evidence_however_deep_it_lies():
    found = passage("a" * 2 * LONGEST + "the clue" + "z" * 1000, ["the clue"])
    assert marked(found.preview) == f"… {'a' * 100}[the clue]{'z' * 100} …"
    assert found.cut and marked(found.pieces) == "a" * LONGEST + " …"


def test_many_short_lines_fold_to_their_opening():
    assert marked(passage("line\n" * 30, []).preview) == "line\nline\nline\nline …"


def test_a_quote_is_found_in_a_nested_argument():
    text = arguments_text(ToolCall(name="read", arguments={"paths": ["C:\\logs"]}))
    assert marked(passage(text, ["C:\\logs"]).pieces) == 'paths: ["[C:\\\\logs]"]'
