"""Search for an edit that cures a pattern, and test the winner once on runs that the search never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from failgraph.fixes.asking import Config
from failgraph.fixes.brief import Brief
from failgraph.fixes.cases import Case, Dataset
from failgraph.fixes.edits import LONGEST_EDIT, Edit, objection_to
from failgraph.fixes.judging import known_of, step_text
from failgraph.fixes.proposals import Attempt, Improvement
from failgraph.fixes.replay import Replayer, request_tokens
from failgraph.fixes.report import Comparison, Cost, Limits, decide
from failgraph.graph_schema import InvalidInput, Run, stable_id
from failgraph.llm import LlmError, Question, RejectedReply, Reply
from failgraph.llm.material import DATA_NOTICE, as_data, section, shortened, tools_section

MOST_ROUNDS = 20
_SEARCH_SHARE = 3
"""One task in so many is for the search."""
_CASES_SHOWN = 8
_INSTRUCTIONS = f"""You mend an AI agent's instructions. {DATA_NOTICE}

The agent keeps making one mistake. Find what in its instructions lets that happen, and write one small edit that prevents it and leaves all other behaviour as it is.
- State a general rule, in the prompt's own style and language, in at most {LONGEST_EDIT} characters.
- Use no name, id, number or date from the runs, and invent no policy that the material does not support.
- Where earlier edits are listed, learn from how they fared. Yours is made in place of them, not on top.

Reply with JSON:
- "reasoning": a few sentences.
- "tool": the tool to whose description the text is added, or "" to edit the prompt.
- "line": the number of the prompt line that the text follows, or 0 for the end.
- "replace": true if the text takes the place of that line.
- "text": the new text."""  # noqa: E501


class _Written(Reply):
    reasoning: str = Field(default="", max_length=1500)
    tool: str = Field(default="", max_length=256)
    line: int = 0
    replace: bool = False
    text: str = Field(min_length=1, max_length=2 * LONGEST_EDIT)


@dataclass(frozen=True)
class _Trial:
    edit: Edit
    failed: Comparison
    passed: Comparison

    @property
    def gain(self) -> float:
        """In right answers: on failed runs, less any loss on passed ones."""
        failed, passed = (p.unproved("old") - p.unproved("candidate") for p in (self.failed, self.passed))
        return round(failed + min(passed, 0), 9)

    @property
    def may_win(self) -> bool:
        return self.gain >= 0 and any(case.candidate.good for case in self.failed.cases)

    @property
    def is_unclear(self) -> bool:
        return 0 < self.failed.unclear[1] == self.failed.candidate.trials

    @property
    def is_flawless(self) -> bool:
        is_harmless = self.passed.unproved("candidate") <= self.passed.unproved("old")
        return is_harmless and not self.failed.unproved("candidate")

    def lines(self) -> Iterator[str]:
        for kind, part in (("failed", self.failed), ("passed", self.passed)):
            right = sum(case.candidate.good for case in part.cases)
            if part.cases:
                yield f"On {kind} runs, {right} of {part.candidate.trials} answers were right."
            for case in part.cases:
                if reason := case.candidate.reason:
                    yield f"  {as_data(' | '.join(case.candidate.steps), 500)}: {as_data(reason)}"


class Search:
    """`base` is put over each run's own config. `own` edits are tried in place of the LLM's."""

    def __init__(
        self, brief: Brief, dataset: Dataset, base: Config, rounds: int, own: Sequence[str] = ()
    ) -> None:
        self._own, rounds = [text.strip() for text in own], len(own) or rounds
        if not all(0 < len(text) <= LONGEST_EDIT for text in self._own):
            raise InvalidInput(f"an edit has 1 to {LONGEST_EDIT} characters")
        if not 1 <= rounds <= MOST_ROUNDS:
            raise InvalidInput(f"rounds must be 1 to {MOST_ROUNDS}")
        self._brief, self._dataset, self._base, self._rounds = brief, dataset, base, rounds
        self.seen, self.unseen = split_by_task(dataset)
        if not self.seen.failed:
            raise InvalidInput(
                "no run of this pattern has a turn of the agent's at fault, so no edit can be tried"
            )
        self._config = base.applied_to(next(case.run for case in dataset.failed if not case.whole_only))

    def budget(self, trials: int, prices: tuple[float, float] | None) -> Cost:
        """The most that it can take, if every answer has to be read."""
        cost = Cost(calls=2 * self._rounds, estimated=True)
        for part, configs in ((self.seen, 1 + self._rounds), (self.unseen, 2)):
            for case in (*part.failed, *part.passed):
                calls = configs * trials + (configs - 1) * -(-trials // 5)
                cost.calls += calls
                cost.input_tokens += calls * request_tokens(self._base.applied_to(case.run))
        cost.input_tokens += 2 * self._rounds * 3 * request_tokens(self._config)
        cost.output_tokens = 200 * cost.calls
        return cost.priced(prices)

    def run(self, replayer: Replayer, prices: tuple[float, float] | None) -> Improvement:
        attempts: list[Attempt] = []
        trials: list[_Trial] = []
        history: list[str] = []
        # An edit that is turned away costs one call, so it does not use up a round.
        while len(trials) < self._rounds and len(attempts) < (len(self._own) or 2 * self._rounds):
            try:
                edit = Edit(text=self._own[len(attempts)]) if self._own else self._write(replayer, history)
            except LlmError as error:
                if not trials and not isinstance(error, RejectedReply):
                    raise
                attempts.append(Attempt(result=f"No edit: {error}."))
                continue
            history.append(f"Edit: {as_data(str(edit))}")
            cases = [*self._dataset.failed, *self._dataset.passed]
            if objection := objection_to(edit, self._config, cases, self._brief.held_lines):
                attempts.append(Attempt(result=f"Not tried, as {objection}."))
                history.append(attempts[-1].result)
                continue
            # Passed runs are paid for only by an edit that may win.
            trial = self._try(replayer, self.seen.model_copy(update={"passed": []}), edit)
            trials.append(trial := self._try(replayer, self.seen, edit) if trial.may_win else trial)
            attempts.append(Attempt(edit=edit, result=f"{trial.gain:+.0%} right answers in the search."))
            history += trial.lines()
            if trial.is_flawless:
                break
        best = max(trials, key=lambda trial: (trial.may_win, trial.gain, -len(trial.edit.text)), default=None)
        result = self._conclude(replayer, best)
        result.attempts, result.cost = attempts, replayer.meter.total(prices)
        result.notes = [*self._dataset.step_notes(), *replayer.notes(trials[-1].failed if trials else None)]
        return result

    def _conclude(self, replayer: Replayer, best: _Trial | None) -> Improvement:
        result = Improvement(agent=self._config.agent, verdict="no_edit", summary="No edit helped.")
        if best:
            result.search = best.failed.rates
        if best and best.is_unclear:
            result.verdict = "unproved"
            result.summary = "Not proved: nothing shows whether the edit's answers are right."
        if not best or not best.may_win:
            return result
        result.edit, result.diff = best.edit, best.edit.diff(self._config)
        if not self.unseen.failed:
            result.verdict = "unproved"
            result.summary = "No failed run of another task is left to test it on."
            return result
        test = self._try(replayer, self.unseen, best.edit)
        result.unseen, result.passed = test.failed.rates, test.passed.rates
        verdict, result.summary = decide(test.failed, test.passed, Limits())
        result.verdict = "proved" if verdict == "pass" else "unproved"
        if verdict == "fail" or (test.failed.old.count and test.gain <= 0):
            result.verdict, result.edit, result.diff = "no_edit", None, ""
            result.summary = f"No edit helped: the best did not hold on unseen runs. {result.summary}"
        return result

    def _try(self, replayer: Replayer, dataset: Dataset, edit: Edit) -> _Trial:
        return _Trial(edit, *replayer.compare(dataset, self._base, replace(self._base, edit=edit)))

    def _write(self, replayer: Replayer, history: Sequence[str]) -> Edit:
        assert replayer.reader
        lines = [line.strip() for line in self._config.system_prompt.splitlines()]

        def accept(reply: _Written) -> Edit:
            line = lines[reply.line - 1] if 0 < reply.line <= len(lines) and not reply.tool else None
            replaces = reply.replace and bool(line)
            return Edit(text=reply.text, tool=reply.tool or None, line=line or None, replaces=replaces)

        def material(room: int) -> str:
            return _material(self._brief, self._config, self.seen.failed[:_CASES_SHOWN], history, room)

        return replayer.reader.ask(Question("edit", _INSTRUCTIONS, material, _Written), accept)


def split_by_task(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """The cases for the search, and those for the test. No task is on both sides."""
    failed, passed = (
        [case for case in side if not case.whole_only] for side in (dataset.failed, dataset.passed)
    )
    searched: set[str] = set()
    for side, least in ((failed, 1), (passed, 0)):
        tasks = {case.task for case in side}
        free = tasks - {case.task for case in failed} if side is passed else tasks
        wanted = max(len(tasks) // _SEARCH_SHARE, least) - len(tasks & searched)
        searched.update(sorted(free, key=lambda task: stable_id("", task))[: max(wanted, 0)])

    def part(seen: bool) -> Dataset:
        own = [[case for case in side if (case.task in searched) == seen] for side in (failed, passed)]
        return Dataset(title=dataset.title, failed=own[0], passed=own[1])

    return part(True), part(False)


def _material(brief: Brief, config: Run, cases: Sequence[Case], history: Sequence[str], room: int) -> str:
    """Of the pattern's runs, only `cases` are shown."""
    numbered = [
        f"{n}: {as_data(line)}" for n, line in enumerate(config.system_prompt.splitlines(), 1) if line.strip()
    ]
    texts = {as_data(line.text) for line in brief.prompt_lines}
    bearing = [line for line in numbered if line.partition(": ")[2] in texts]
    elsewhere = [as_data(fix.description, 700) for fix in brief.held_elsewhere]
    parts = [
        section("The mistake", [as_data(brief.title, 300)], room // 20),
        section("Prompt", numbered, room // 3),
        section("Prompt lines that may bear on it", bearing, room // 16),
        section("Lines that must stay", [as_data(line) for line in brief.held_lines], room // 20),
        tools_section(config.tools, room // 10, described=400),
        section("Fixes that held for this mistake in other agents", elsewhere, room // 20),
    ]
    earlier = section("Earlier edits", history, room // 8)
    share = (room - sum(map(len, parts)) - len(earlier)) // len(cases)
    for number, case in enumerate(cases, 1):
        known = known_of(case, failed=True)
        steps = [step for step in case.run.steps if step.role != "system"]
        each = max((share - sum(map(len, known))) // max(len(steps), 1) - 10, 100)
        told = [shortened(as_data(step_text(step)), min(each, 1500)) for step in steps]
        parts.append(section(f"Failed run {number}", [*known, "Before that:", *told], share))
    return "".join(parts) + earlier
