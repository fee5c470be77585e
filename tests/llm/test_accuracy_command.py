import json
from functools import partial

from benchmarks.llm_accuracy import measure, read_cases, read_labels
from tests.scripted_llm import reading


def test_labels_are_scored_and_never_shown_to_the_model(llm, tmp_path, monkeypatch):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Goodbye"}]
    runs = [
        {"id": "own", "messages": messages, "diagnosis": {"root_cause": "ANSWER", "step": 1}},
        {"id": "filed", "messages": messages},
        {"id": "unlabelled", "messages": messages},
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    (tmp_path / "labels.json").write_text('{"filed": {"step": 2, "category": "system_failure"}}')
    for name, value in llm.environment().items():
        monkeypatch.setenv(name, value)
    llm.answers["reading"] = partial(reading, category="system_failure")

    figures = measure(*read_cases([tmp_path / "runs.json"], read_labels(tmp_path / "labels.json")))

    assert (figures["step"], figures["category"]) == ("1/2 (50%)", "1/1 (100%)")
    assert figures["judged by the LLM"] == "2"
    assert not any("ANSWER" in request.prompt for request in llm.requests)
