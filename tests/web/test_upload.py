"""Storing files from the pages, in Chromium."""

import json

from playwright.sync_api import expect

from tests import made_up
from tests.traces.reading import HELLO, lines, write
from tests.web.browsing import ingest, press

DROP = """(text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "<b>chat.json"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def stored(http):
    return [(run["agent"], run["release"]) for run in http.get("/api/v1/runs").json()["runs"]]


def test_a_folder_is_previewed_and_then_stored_from_an_empty_store(http, page, tmp_path):
    write(tmp_path / "traces", {"march/a.jsonl": lines(HELLO), "b.json": b"{", "notes.md": b"# Notes"})
    page.goto("/")
    page.get_by_label("choose a folder").set_input_files(tmp_path / "traces")
    answer = page.get_by_role("region", name="What was read")
    expect(answer).to_contain_text("Found 1 run")
    expect(answer).to_contain_text("traces/b.json: the JSON is cut off")
    expect(answer).to_contain_text("traces/notes.md: left out")
    assert stored(http) == []

    page.get_by_label("under the agent").fill("greeter")
    page.get_by_label("under the release").fill("2.0")
    page.get_by_role("button", name="Store the runs").click()
    expect(answer).to_contain_text("Stored 1 run")
    assert stored(http) == [("greeter", "2.0")]


def test_a_file_dropped_on_the_runs_page_is_read_with_the_mapping_that_it_suggests(http, page):
    ingest(http, [made_up.guessed(1)])
    page.goto("/runs")
    page.evaluate(DROP, json.dumps({"question": "Hello.", "answer": "Hi."}))
    answer = page.get_by_role("region", name="What was read")
    expect(answer).to_contain_text("<b>chat.json line 1: not a known trace format")

    page.get_by_label("Mapping").fill(answer.inner_text().partition("; try ")[2])
    page.get_by_role("button", name="Store the runs").click()
    expect(answer).to_contain_text("Stored 1 run")


def test_a_file_is_stored_without_scripts(http, open_page):
    page = open_page(java_script_enabled=False)
    page.goto("/upload")
    file = {"name": "a.json", "mimeType": "application/json", "buffer": lines(HELLO)}
    page.get_by_label("choose files").set_input_files(file)
    press(page, "Store the runs")

    assert stored(http) == [("default", None)]
