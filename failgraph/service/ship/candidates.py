"""Take in the runs of a release that has not shipped, and mark it as shipped."""

from collections.abc import Iterable, Iterator

from failgraph.fixes.proposals import give_back_proposals, take_up_proposals
from failgraph.graph_schema import Conflict, InvalidInput, Rejection, Run, now
from failgraph.memory.agents import ensure_release
from failgraph.memory.baselines import record_validation
from failgraph.memory.detectors import count_label, detector_state
from failgraph.memory.retention import delete_runs
from failgraph.memory.transcripts import load_run
from failgraph.service.runtime import Runtime
from failgraph.storage import Writer
from failgraph.storage.models import Release, RunNode, Validation
from failgraph.storage.tallies import count


def as_candidates(
    runtime: Runtime, team: str, items: Iterable[Run | Rejection], *, create: bool, replace: bool
) -> Iterator[Run | Rejection]:
    """Each release is prepared when its first run has been read, so an unreadable file replaces nothing."""
    prepared = set()
    for item in items:
        if isinstance(item, Run) and (item.agent, item.release) not in prepared:
            if not item.release:
                raise InvalidInput("the runs of a candidate need a release")
            prepared.add((item.agent, item.release))
            with runtime.store.write(team) as tx:
                _mark(tx, team, item.agent, item.release, create)
                if replace:
                    earlier = tx.find(RunNode, team=team, agent=item.agent, release=item.release)
                    delete_runs(tx, team, earlier, replaced=True)
        yield item


def _mark(tx: Writer, team: str, agent: str, name: str, create: bool) -> None:
    stored = tx.get(Release, Release.id_for(team, agent, name))
    if stored and stored.candidate:
        return
    if stored and not stored.announced:
        raise Conflict(f"release {name!r} has shipped, so it is no candidate and its runs cannot be replaced")
    if not create:
        raise InvalidInput(f"only a candidate's runs can be replaced: send {name!r} as a candidate")
    release = ensure_release(tx, team, agent, name)
    release.candidate = True
    tx.put(release)


def set_shipped(tx: Writer, release: Release, shipped: bool) -> None:
    """Its runs are counted anew, since days, checks and the detector leave out those of candidates."""
    runs = tx.find(RunNode, team=release.team, agent=release.agent, release=release.name)
    for run in runs:
        count(tx, run, -1)
    release.candidate, release.accepted_at = not shipped, None
    if shipped:
        release.first_seen = now()  # a name that is no version takes its place by when it shipped
    tx.put(release)
    for run in runs:
        count(tx, run, 1)
        if validation := tx.get(Validation, run.id):
            record_validation(tx, run, validation.log, validation.facts)
        if run.outcome != "unknown":
            count_label(tx, detector_state(tx, run.team, run.agent))
    if not shipped:
        give_back_proposals(tx, release)
    for run in {run.config_id: run for run in runs if shipped}.values():
        take_up_proposals(tx, run, load_run(tx, run))
