"""Work on the whole store, for every team: backup, restore and re-indexing."""

import gzip
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, Unpack, cast

from pydantic_core import to_json

from failgraph.graph_schema import Conflict, InvalidInput, NotFound, Record
from failgraph.graph_schema.filters import RunFilter
from failgraph.memory.graph.projection import export_graphml
from failgraph.memory.index import embed_description
from failgraph.memory.matching import exemplar_of, sign
from failgraph.memory.runs import walk_runs
from failgraph.memory.transcripts import load_run, load_runs
from failgraph.service.ingest.cases import is_evidence
from failgraph.service.ingest.checking import Checker
from failgraph.service.investigate.runs import Affected
from failgraph.service.operations import Progress
from failgraph.service.runtime import TeamScope
from failgraph.storage import Store
from failgraph.storage.archive import export_store, import_export
from failgraph.storage.locations import is_neo4j_url
from failgraph.storage.models import Agent, DiagnosisNode, RootCause, RunNode, Validation
from failgraph.traces.export import to_native


class Transfer(Record):
    path: str
    nodes: int


class Maintenance(TeamScope):
    def export(self, path: str | PathLike[str]) -> Transfer:
        """Write everything as JSON Lines, compressed when the name ends in `.gz`."""
        return self._write(Path(path), export_store)

    def export_runs(self, path: str | PathLike[str], **filters: Unpack[RunFilter]) -> Transfer:
        """Write the team's runs that meet the filter, redacted, in the native format that `ingest` reads."""
        selection = self._select(filters)

        def write(store: Store, out: BinaryIO) -> int:
            written = 0
            with store.read() as tx:
                for node in tx.every(RunNode, selection.where(tx)):
                    written += 1
                    out.write(to_json(to_native(load_run(tx, node))) + b"\n")
            if not written:
                raise NotFound("no run meets the filter, so nothing was written")
            return written

        return self._write(Path(path), write)

    def export_graphml(self, path: str | PathLike[str]) -> Transfer:
        return self._write(Path(path), export_graphml)

    def restore(self, path: str | PathLike[str], *, keep_keys: bool = False) -> Transfer:
        """Read an export, or an old store at a Neo4j URL, into a store that holds no runs.

        Without `keep_keys`, an export's keys come revoked.
        """
        if isinstance(path, str) and is_neo4j_url(path):
            return Transfer(path=path, nodes=self._import_neo4j(path))
        path = Path(path)
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
                nodes = import_export(self._store, lines, str(path), keep_keys=keep_keys)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        return Transfer(path=str(path), nodes=nodes)

    def reindex(self, *, progress: Progress | None = None) -> Affected:
        """Rebuild signatures and vectors with today's model, and the graph. No run changes its pattern."""
        self._runtime.embedder.embed(["ready"])  # a model that cannot load must not cost the old index
        indexed = 0
        with self._store.write() as tx:
            self._runtime.matcher.reset(tx)
            teams = {cause.team for cause in tx.find(RootCause)}
        for team in teams:
            self._runtime.matcher.refresh(team)
        for page in walk_runs(self._store, {"stage": "done"}):
            indexed += self._index(page)
            self._embed_unexplained(page)
            if progress:
                progress(len(page))
        self._runtime.graph.rebuild()
        return Affected(runs=indexed)

    def graph_differences(self) -> list[str]:
        """Catch Neo4j up, and name each node that is not as a rebuild would make it. Stop writers first."""
        return [*self._runtime.graph.differences()]

    def _import_neo4j(self, url: str) -> int:
        from failgraph.storage.legacy_neo4j import import_neo4j  # the driver is slow to import

        settings = self._runtime.settings
        password = settings.neo4j_password.get_secret_value() if settings.neo4j_password else None
        return import_neo4j(self._store, url, settings.neo4j_user, password, settings.neo4j_database)

    def _index(self, page: list[RunNode]) -> int:
        matcher = self._runtime.matcher
        with self._store.read() as reader:
            diagnoses = reader.get_many(DiagnosisNode, [n.diagnosis_id for n in page if n.diagnosis_id])
            verdicts = {d.run_id: d.verdict for d in diagnoses.values() if is_evidence(d.verdict)}
            nodes = {n.id: n for n in page if n.outcome == "success" or n.id in verdicts}
            logs = reader.get_many(Validation, nodes)
            runs = load_runs(reader, logs)
        exemplars = []
        for run_id, run in runs.items():
            node, analysis = nodes[run_id], Checker(self._runtime, nodes[run_id].team).analyse(run)
            exemplars.append(exemplar_of(node, sign(analysis, logs[run_id].log), verdicts.get(run_id)))
        for team in {exemplar.team for exemplar in exemplars}:
            with self._store.write(team) as tx:
                current = {
                    n.id for n in tx.get_many(RunNode, runs).values() if n.version == nodes[n.id].version
                }
                matcher.remember(
                    tx, team, [one for one in exemplars if one.team == team and one.id in current]
                )
        return len(exemplars)

    def _embed_unexplained(self, page: list[RunNode]) -> None:
        """A failure with no root cause has its vector on its diagnosis."""
        with self._store.read() as reader:
            found = reader.find(DiagnosisNode, DiagnosisNode.vector != b"", run_id=[node.id for node in page])
        vectors = {one.id: embed_description(self._runtime.embedder, one.description or "") for one in found}
        for team in {one.team for one in found}:
            with self._store.write(team) as tx:
                for diagnosis in tx.find(DiagnosisNode, team=team, id=[*vectors]):
                    diagnosis.vector = vectors[diagnosis.id]
                    tx.put(diagnosis)

    def _write(self, path: Path, export: Callable[[Store, BinaryIO], int]) -> Transfer:
        """Through a private temporary file, so that a failed export never replaces a good backup."""
        with self._store.read() as tx:
            if path.is_file() and path.stat().st_size and not tx.count(Agent):
                raise Conflict(f"the store holds no runs, so {path} was left alone; check FAILGRAPH_STORE")
        try:
            with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
                partial = Path(file.name)
            try:
                with gzip.open(partial, "wb", 3) if path.suffix == ".gz" else partial.open("wb") as out:
                    nodes = export(self._store, cast("BinaryIO", out))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
        return Transfer(path=str(path), nodes=nodes)
