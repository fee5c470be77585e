import pytest

from failgraph.llm.quotes import find_quote


@pytest.mark.parametrize(
    ("quote", "text", "found"),
    [
        ("it's **done**", "Well, It\u2019s done.", "It\u2019s done"),
        ("first line\nnext", r'{"out": "first line\nnext"}', r"first line\nnext"),
        (r"First line\nnext", r'{"out": "first line\nnext"}', r"first line\nnext"),
        ("city:Zürich", r'{"city": "Z\u00fcrich"}', r'city": "Z\u00fcrich'),
        ("one ... three four", "one two three four", "three four"),
        ("one three", "one two three", None),
        ("is available", "is not available", None),
        ("total 1.25", "total 125", None),
        ("", "anything", None),
    ],
)
def test_a_quote_may_differ_in_spelling_but_not_in_words(quote, text, found):
    assert find_quote(quote, text) == found
