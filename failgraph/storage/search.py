"""Find runs by their words, with SQLite's FTS5 or PostgreSQL's text search.

Both index digests of words. So they agree on what a word is, no query syntax can be typed into them, and
no word outlives its run in an index.
"""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any
from unicodedata import normalize

from sqlalchemy import Connection, Select, column, false, select, table, text

from failgraph.graph_schema import Run
from failgraph.storage.columns import one_of
from failgraph.storage.models import RunTag, Transcript
from failgraph.storage.session import Reader, Writer
from failgraph.text import words

_SHORTEST_START, _LONGEST_START = 6, 32
_TERMS_IN_A_ROW = 50_000  # a tsvector holds a megabyte
_JSON_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_RUN = "run_id TEXT NOT NULL REFERENCES runs (id) DEFERRABLE INITIALLY DEFERRED"
_TABLES = {
    "sqlite": (
        f"CREATE TABLE search_rows (number INTEGER PRIMARY KEY AUTOINCREMENT, {_RUN} UNIQUE)",
        "CREATE VIRTUAL TABLE search_terms USING fts5(terms, content='', detail=none, columnsize=0)",
    ),
    "postgresql": (
        f'CREATE TABLE search_rows ({_RUN} COLLATE "C", terms tsvector NOT NULL)',
        "CREATE INDEX search_runs ON search_rows (run_id)",
        "CREATE INDEX search_terms ON search_rows USING gin (terms)",
    ),
}
_ROWS = table("search_rows", column("number"), column("run_id"), column("terms"))
_TERMS = table("search_terms", column("rowid"), column("search_terms"))


def create_index(connection: Connection) -> None:
    for statement in _TABLES[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def index(tx: Writer, transcript: Transcript) -> None:
    """Make a run findable by its words and its tags."""
    execute, terms, run_id = tx.connection.execute, _terms(transcript), transcript.id
    if tx.connection.dialect.name == "sqlite":
        added = execute(text("INSERT INTO search_rows (run_id) VALUES (:id)"), {"id": run_id})
        row = {"number": added.lastrowid, "terms": " ".join(terms)}
        execute(text("INSERT INTO search_terms (rowid, terms) VALUES (:number, :terms)"), row)
    else:
        for start in range(0, len(terms), _TERMS_IN_A_ROW):
            row = {"id": run_id, "terms": " ".join(terms[start : start + _TERMS_IN_A_ROW])}
            execute(text("INSERT INTO search_rows VALUES (:id, CAST(:terms AS tsvector))"), row)
    if tags := [
        {"run_id": run_id, "name": name, "value": value} for name, value in transcript.run.tags.items()
    ]:
        execute(RunTag.insert(), tags)


def unindex(tx: Writer, transcripts: Iterable[Transcript]) -> None:
    execute, by_id = tx.connection.execute, {transcript.id: transcript for transcript in transcripts}
    if not by_id:
        return
    theirs = _ROWS.c.run_id.in_(by_id)
    if tx.connection.dialect.name == "sqlite":  # which keeps no copy of the terms, and has to be told them
        remove = text(
            "INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', :number, :terms)"
        )
        for number, run_id in execute(select(_ROWS.c.number, _ROWS.c.run_id).where(theirs)).all():
            execute(remove, {"number": number, "terms": " ".join(_terms(by_id[run_id]))})
    execute(_ROWS.delete().where(theirs))
    execute(RunTag.delete().where(one_of(RunTag.c.run_id, by_id)))


def runs_with_words(tx: Reader, team: str, query: str) -> Select[Any]:
    """The ids of the runs that have every word of the query, whole or as the start of an id."""
    terms, runs = _digests(team, _words(query)), select(_ROWS.c.run_id).correlate(None)
    if not terms:
        return runs.where(false())
    if tx.connection.dialect.name == "sqlite":
        found = select(_TERMS.c.rowid).where(_TERMS.c.search_terms.match(" ".join(terms)))
        return runs.where(_ROWS.c.number.in_(found))
    # A long run has several rows, so each term is looked up by itself. A digest is safe to write in.
    first, *others = (runs.where(text(f"terms @@ '{term}'")) for term in terms)
    return first.where(*map(_ROWS.c.run_id.in_, others))


def _terms(transcript: Transcript) -> list[str]:
    found = _words("\n".join([transcript.id.partition("_")[2], *filter(None, _texts(transcript.run))]))
    return _digests(transcript.team, found.union(*map(_starts, found)))


def _texts(run: Run) -> Iterator[str | None]:
    yield from (run.external_id, run.task, run.session, run.user, run.evidence, *run.tags.values())
    yield from (turn.trace_id for turn in run.turns)
    for step in run.steps:
        yield step.content
        yield from (f"{call.name} {call.written_arguments}" for call in step.tool_calls)


def _words(written: str) -> set[str]:
    """Tools answer in JSON, so the text is also read with its escapes undone."""
    if "\\" in written:
        written += "\n" + _JSON_ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), written)
    return set(words(normalize("NFKC", written)))


def _starts(word: str) -> list[str]:
    if not word.isalpha():  # an id
        return [word[:end] for end in range(_SHORTEST_START, min(len(word), _LONGEST_START))]
    if word[0] >= "\u0e00":  # Thai, Chinese, Japanese and Korean, where no space ends a word
        return [word[-1], *(word[:end] for end in range(1, min(len(word), _SHORTEST_START)))]
    return []


def _digests(team: str, terms: Iterable[str]) -> list[str]:
    return [blake2b(f"{team} {term}".encode(errors="replace"), digest_size=5).hexdigest() for term in terms]
