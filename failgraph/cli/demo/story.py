"""The demo's story. Every line of output comes from the real service."""

from typing import TYPE_CHECKING

from failgraph.cli.demo.shop import AGENT, CURE, PROMPT, live_runs, new_failure, release_runs
from failgraph.cli.patterns import show_patterns
from failgraph.cli.releases import show_fix, show_gate, show_risks
from failgraph.cli.terminal import facts, say
from failgraph.cli.traces import IngestSummary, show_triage

if TYPE_CHECKING:
    from failgraph.service.local import TeamService


def tell_story(service: "TeamService") -> None:
    from failgraph.diagnosis import render_text

    say("These runs of a shop's support agent are made up. Your own store is left alone.")
    say("No LLM is called: its readings are recorded replies, with each run's own order filled in.")

    _chapter("1. Two releases come in, and each new failure is read once", "patterns")
    service.ingest(release_runs("1.0.0"))
    service.ingest(release_runs("1.1.0"))
    patterns = service.patterns.list()
    show_patterns(patterns)
    stats = service.stats()
    say(
        f"Of {stats.failed} failures, {stats.judged_by_llm} were read, and memory knew the rest with no call."
    )

    _chapter(
        "2. A run fails. The step that went wrong is not the one where it showed", "diagnose new-run.json"
    )
    say(render_text(service.diagnose(new_failure()).reports[0]).rstrip())

    _chapter("3. Release 1.2.0 adds a line to the prompt, and the fix holds", "fixes")
    worst = patterns.patterns[0].id
    service.fixes.record(worst, agent=AGENT, release="1.2.0", description=f"Added to the prompt: {CURE}")
    service.ingest(release_runs("1.2.0"))
    show_fix(service.fixes.list().fixes[0])

    _chapter("4. Memory now knows that failure on sight, and what fixed it", "triage new-run.json")
    show_triage(service.triage(new_failure()))

    _chapter("5. Someone shortens the prompt. Failgraph warns before it ships", "risk --prompt prompt.txt")
    risks = service.releases.risk(AGENT, system_prompt=PROMPT)
    show_risks(risks, in_full=1)

    _chapter(
        "6. It ships anyway, and the gate catches the failure coming back", "regressions --release 1.3.0"
    )
    service.ingest(release_runs("1.3.0"))
    show_gate(service.releases.regressions(AGENT, "1.3.0"))

    _chapter("7. Live traffic has no outcomes, and a reading finds the silent failure", "ingest live.json")
    live, summary = service.ingest(live_runs()), IngestSummary()
    summary.add(live)
    summary.show()
    for name, found in [(run.external_id, run.diagnosis) for run in live.runs if run.diagnosis][:1]:
        say(f"{name}: no call failed, and the customer said thank you.", "bold")
        facts(("Root cause", found.root_cause), ("Mechanism", found.mechanism), ("Fix", found.suggested_fix))


def _chapter(title: str, command: str) -> None:
    say(f"\n{title}", "bold cyan")
    say(f"$ failgraph {command}\n", "dim")
