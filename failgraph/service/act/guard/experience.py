"""Keep what the guard has learned of each agent's calls up to date, without adding to an ingest."""

import time

from failgraph.graph_schema.nodes import Agent, DetectorState
from failgraph.guard.call_model import Precedents, lesson_of
from failgraph.service.act.guard.trials import analysed
from failgraph.service.detect.learning import Learner, trains_in_request
from failgraph.service.runtime import Experience, Runtime

_LATEST_RUNS = 1_000
_AGENTS_KEPT = 64
_LOOK_EVERY_SECONDS = 2.0
_STALE_SECONDS = 60.0
"""A critical step can move with no new outcome, as when a person corrects it."""
_IDLE_SECONDS = 3_600.0


def precedents_of(runtime: Runtime, team: str, agent: str) -> Precedents | None:
    """A small agent's have learned from every ingest that has returned. A large one's may lag."""
    state = Learner(runtime, team).state(agent)
    if not (runtime.settings.guard_disturb_rate and state.labels + state.new_labels):
        return None
    if state.id not in runtime.experience and len(runtime.experience) >= _AGENTS_KEPT:
        idlest, _ = min([*runtime.experience.items()], key=lambda entry: entry[1].used_at)
        runtime.experience.pop(idlest, None)
    experience = runtime.experience.setdefault(state.id, Experience(team, agent))
    experience.used_at = time.monotonic()
    is_left_to_us = not runtime.has_worker and _is_stale(experience)
    if is_left_to_us or (trains_in_request(state) and experience.labels != _labels(state)):
        _learn(runtime, experience, state)
    return experience.precedents


def refresh_experience(runtime: Runtime) -> bool:
    """A server's job, so that a guard call seldom waits. Only agents that are guarded cost anything."""
    if runtime.stopping.wait(_LOOK_EVERY_SECONDS):
        return False
    for experience in [*runtime.experience.values()]:
        state = Learner(runtime, experience.team).state(experience.agent)
        if time.monotonic() - experience.used_at > _IDLE_SECONDS:
            runtime.experience.pop(Agent.id_for(experience.team, experience.agent), None)
        elif _is_stale(experience) or (trains_in_request(state) and experience.labels != _labels(state)):
            _learn(runtime, experience, state)
    return False


def _labels(state: DetectorState) -> tuple[object, ...]:
    """Changes whenever an outcome is added, changed or deleted."""
    return state.changed_at, state.labels + state.new_labels


def _is_stale(experience: Experience) -> bool:
    return experience.precedents is None or time.monotonic() - experience.learned_at > _STALE_SECONDS


def _learn(runtime: Runtime, experience: Experience, state: DetectorState) -> None:
    """Reads only the runs that are new or changed. An inferred failure teaches nothing."""
    with experience.lock:
        if experience.labels == _labels(state) and not _is_stale(experience):
            return
        learner = Learner(runtime, state.team)
        with runtime.store.read() as tx:
            passed, failed = (
                learner.recent(tx, state.agent, _LATEST_RUNS, outcome=end) for end in ("success", "failure")
            )
        nodes = sorted([*passed, *failed], key=lambda node: node.received_at, reverse=True)
        keys = {n.id: (n.id, n.version, n.received_at, n.diagnosis_id) for n in nodes if n.stage == "done"}
        read = {key: experience.lessons[key] for key in keys.values() if key in experience.lessons}
        unread = [node for node in nodes if node.id in keys and keys[node.id] not in read]
        for node, run, diagnosis in analysed(runtime, state.team, unread):
            read[keys[node.id]] = lesson_of(node.id, run, diagnosis.step if diagnosis else None)
        if experience.precedents is None or read.keys() != experience.lessons.keys():
            lessons = [read[key] for key in keys.values() if key in read]
            experience.precedents = Precedents(lessons, runtime.settings.guard_disturb_rate)
        experience.lessons, experience.labels, experience.learned_at = read, _labels(state), time.monotonic()
