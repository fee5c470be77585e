"""`failgraph guard`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, one_agent, service, show
from failgraph.cli.options import AgentFilter, AgentOverride, Files, Format, OneAgent, PatternId, Yes
from failgraph.cli.releases import describe_fix
from failgraph.cli.terminal import Exit, report_errors, say, section, table, warn
from failgraph.cli.traces import each_run
from failgraph.graph_schema import Rejection, Run, counted

if TYPE_CHECKING:
    from failgraph.guard.rules import Proposals, Rule, RuleList, RuleLog, RuleReplay
    from failgraph.service.guard import Decisions

guard = app.group("guard")

RuleId = Annotated[str, Argument(metavar="RULE", help="A rule's id, or the start of it.")]
OfPattern = Annotated[str | None, Option("--pattern", help="The pattern that it prevents.")]

_HITS = 10


@guard.command()
def check(
    files: Files = None,
    step: Annotated[
        int | None, Option(min=1, help="Ask about this step of each run, and not its last.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 on a warning too.")] = False,
    format: Format = None,
    agent: AgentOverride = None,
) -> Exit:
    """Ask about the call or reply that each run ends with. Exits with 1 on a block. Stores nothing."""

    def cut(item: Run | Rejection) -> Run | Rejection:
        if step is None or isinstance(item, Rejection):
            return item
        if step > len(item.steps):
            return Rejection(place=item.place, detail=f"the run has only {counted(len(item.steps), 'step')}")
        return item.model_copy(update={"steps": item.steps[:step], "diagnosis": None})

    answer = each_run(
        files, format, "Checking", lambda runs: service().guard(map(cut, runs), agent=agent, dry_run=True)
    )
    show(answer, _show_decisions)
    if report_errors(answer.errors):
        return Exit.ERROR
    if any(one.decision == "block" or (strict and one.decision == "warn") for one in answer.results):
        return Exit.FAILED
    return Exit.OK if all(one.checked for one in answer.results) else Exit.ERROR


@guard.command()
def propose(
    pattern: PatternId,
    agent: Annotated[str | None, Option(help="By default, the one with most of its runs.")] = None,
) -> None:
    """Propose rules that would have stopped a pattern's runs. None acts until you enable it."""
    show(service().rules.propose(pattern, agent=agent), _show_proposals)


@guard.command(writes=True)
def add(
    description: Annotated[str, Argument(help="What the agent is told when it is stopped.")],
    require: Annotated[str, Option(help="What must hold, in CEL.")],
    when: Annotated[str | None, Option(help="Where the rule applies, in CEL.")] = None,
    scope: Annotated[Literal["call", "step"], Option(help="step also covers replies.")] = "call",
    pattern: OfPattern = None,
    new_tool: Annotated[bool, Option("--new-tool", help="Accept a tool that no run has yet.")] = False,
    agent: OneAgent = None,
) -> None:
    """Add a rule of your own. It does nothing until you enable it."""
    rule = service(create=True).rules.add(
        agent=one_agent(agent),
        description=description,
        require=require,
        when=when,
        scope=scope,
        pattern_id=pattern,
        new_tool=new_tool,
    )
    show(rule, _show_rule)


@guard.default
@guard.command("list")
def list_rules(agent: AgentFilter = None, pattern: OfPattern = None) -> None:
    """List the guard rules, which stop a known mistake before the agent makes it."""
    show(service().rules.list(agent=agent, pattern_id=pattern), _show_rules)


@guard.command()
def replay(
    rule: RuleId,
    limit: Annotated[int, Option(min=1, max=1000, help="How many of the latest runs to try.")] = 300,
) -> None:
    """Show what a rule would have stopped, and which passed runs it would have disturbed."""
    show(service().rules.replay(rule, limit=limit), _show_replay)


@guard.command()
def log(
    rule: RuleId, limit: Annotated[int, Option(min=1, max=1000, help="How many of the latest to list.")] = 20
) -> None:
    """Show what a rule has blocked, warned of or could not decide in the last 30 days."""
    show(service().rules.log(rule, limit=limit), _show_log)


@guard.command()
def shadow(rule: RuleId) -> None:
    """Have the guard report what a rule would block, and block nothing."""
    show(service().rules.shadow(rule), _show_rule)


@guard.command()
def enable(
    rule: RuleId,
    release: Annotated[str | None, Option(help="The first release that is guarded throughout.")] = None,
    author: Annotated[str | None, Option(help="Who decided.")] = None,
) -> None:
    """Let a rule block, and record that as a fix of its pattern."""
    enabled = service().rules.enable(rule, release=release, author=author)
    show(enabled, _show_rule)
    if enabled.fix is None:
        warn("No fix is recorded, as the rule has no pattern.")


@guard.command()
def disable(rule: RuleId) -> None:
    """Switch a rule off."""
    show(service().rules.disable(rule), _show_rule)


@guard.command()
def delete(rule: RuleId, yes: Yes = False) -> None:
    """Delete a rule."""
    confirm(f"Delete the rule {rule!r}?", yes)
    show(service().rules.delete(rule), "Deleted.")


def _show_decisions(answer: Decisions) -> None:
    for one in answer.results:
        section(
            f"{one.external_id or one.place}, step {one.step}: {one.decision}",
            ("Why", one.reasons),
            ("In shadow", [f"{found.rule_id}: {found.reason}" for found in one.shadowed]),
            ("Note", one.notes),
            style={"allow": "green", "warn": "yellow", "block": "red"}[one.decision],
        )


def _show_rule(rule: Rule, *more: tuple[str, object]) -> None:
    section(
        f"{rule.id} ({rule.state}): {rule.description}",
        ("Agent", rule.agent),
        ("When", rule.when or f"every {rule.scope}"),
        ("Require", rule.require),
        ("Prevents", rule.pattern_title),
        ("Fix", rule.fix and describe_fix(rule.fix)),
        ("Last 30 days", rule.activity.summary() if rule.state != "proposed" else None),
        *more,
        ("Note", rule.notes),
    )


def _show_log(log: RuleLog) -> None:
    _show_rule(log.rule)
    rows = ((one.at, one.effect, one.subject, one.error) for one in log.entries)
    table(["When (UTC)", "Effect", "~On", "~Why undecided"], rows, gap=True)


def _show_trial(tried: RuleReplay) -> None:
    since, unknown = tried.shadow, tried.unknown
    _show_rule(
        tried.rule,
        ("Replay", tried.summary()),
        ("No outcome", f"It stops {unknown.stopped} of {unknown.runs}." if unknown.runs else None),
        ("In shadow", since and f"It would stop {since.stopped} of {counted(since.runs, 'new run')}."),
        ("Undecided", f"{counted(tried.undecided, 'run')}: {tried.error}" if tried.undecided else None),
    )


def _show_replay(tried: RuleReplay) -> None:
    _show_trial(tried)
    rows = [
        (hit.external_id or hit.run_id, effect, hit.step, hit.quote)
        for outcome, effect in [("success", "disturbed"), ("failure", "stopped"), ("unknown", "no outcome")]
        for hit in [one for one in tried.hits if one.outcome == outcome][:_HITS]
    ]
    table(["~Run", "Effect", ">Step", "~At"], rows, gap=True)
    if len(rows) < len(tried.hits):
        say("--json lists more.")


def _show_proposals(answer: Proposals) -> None:
    for tried in answer.proposals:
        _show_trial(tried)
        say()
    for note in answer.notes:
        say(note)
    if answer.proposals:
        say(f"Try the first with `failgraph guard shadow {answer.proposals[0].rule.id}`, and then enable it.")


def _show_rules(listed: RuleList) -> None:
    rows = [
        (one.id, one.agent, one.state, one.description, one.fix and one.fix.state, one.activity.summary())
        for one in listed.rules
    ]
    empty = "There are no guard rules. Get some with `failgraph guard propose PATTERN`."
    table(["Rule", "~Agent", "State", "~Says", "Fix", "~Last 30 days"], rows, empty=empty)
