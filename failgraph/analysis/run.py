"""All that can be read from one run alone."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from failgraph.analysis.calls import Call, Tool, pair_calls, unrecovered_calls
from failgraph.analysis.claims import Claim, ClaimKind, find_claims
from failgraph.analysis.delegation import Delegation, find_delegations, speaker
from failgraph.analysis.endings import LooseEnd, ending_of, loose_end
from failgraph.analysis.errors import Error, Fault, find_fault, is_refusal, read_error
from failgraph.analysis.values import words_of
from failgraph.analysis.wording import says
from failgraph.analysis.written_calls import with_written_calls
from failgraph.graph_schema import Ending, Run, Step, ToolSpec
from failgraph.text import ToolEffect, language, lowered, tool_effect

_TURN_CALLS = 50
_SHORT_PROMPT = 2000


def analyse(
    run: Run,
    *,
    partial: bool = False,
    last_only: bool = False,
    effects: Mapping[str, ToolEffect] | None = None,
) -> "Analysis":
    """`partial` means that the run is still going. `effects` is the user's word on what each tool does."""
    return Analysis(run, partial, last_only, effects or {})


@dataclass(frozen=True, eq=False)
class Analysis:
    """Each part is worked out on first use. None rests on the run's outcome, `expected` or `evidence`."""

    run: Run
    partial: bool
    """The run is still going, so its last step is not its end."""
    last_only: bool
    """Only the last step is in question, so checks need not examine the earlier ones."""
    _effects: Mapping[str, ToolEffect]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The run's steps, with calls that stand in text read as calls. Their numbers are the run's own."""
        return with_written_calls(self.run.steps, partial=self.partial) if self.run.steps else ()

    @cached_property
    def incomplete(self) -> bool:
        """Whether the trace lost steps or their content, so that nothing follows from what it lacks."""
        said = (step.content or any(call.arguments for call in step.tool_calls) for step in self.steps)
        return self.run.incomplete or not any(said)

    def step(self, index: int) -> Step:
        """By its number, which counts from 1."""
        return self.steps[index - 1]

    def has_step(self, index: int | None) -> bool:
        return index is not None and 1 <= index <= len(self.steps)

    @property
    def request(self) -> Step | None:
        """What the user first asked."""
        return next((turn for turn in self.user_turns if turn.content.strip()), None)

    @cached_property
    def final_answer(self) -> Step | None:
        """The last thing that the agent said, unless it went on to work."""
        last = next((step for step in reversed(self.steps) if step.role == "assistant"), None)
        return last if last and last.content.strip() and not last.tool_calls else None

    @cached_property
    def ending(self) -> Ending:
        if not self.steps:
            return Ending(kind="cut_short", description="The run has no steps.")
        last = self.steps[-1]
        fault = self.faults.get(last.index)
        return ending_of(last, self.calls, fault, self.loose_end, incomplete=self.incomplete)

    @cached_property
    def loose_end(self) -> LooseEnd | None:
        if not self.steps or self.steps[-1].is_error or len(self.steps) in self.faults:
            return None
        return loose_end(self.steps, self.calls, self.delegations, incomplete=self.incomplete)

    @cached_property
    def tools(self) -> Mapping[str, ToolSpec]:
        """The declared tools, by name."""
        return {tool.name: tool for tool in self.run.tools}

    def effect_of(self, tool: str) -> ToolEffect:
        """By the tool's declared hints, then the user's setting, then its name and description."""
        return self._tool(tool).effect

    def _tool(self, name: str) -> Tool:
        spec = self.tools.get(name)
        effect = self._effects.get(name) or tool_effect(name, spec.description if spec else "")
        if spec and spec.read_only:
            return Tool("read", is_declared=True)
        if spec and (spec.destructive or spec.read_only is False):
            return Tool("handoff" if effect == "handoff" else "write", is_declared=True)
        return Tool(effect, is_declared=name in self._effects)

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return pair_calls(self.steps, self._tool)

    @cached_property
    def errors(self) -> Mapping[int, Error]:
        """By step, every error: a call's, a result's whose call was not recorded, or an agent's own."""
        of_calls = {call.error.step: call.error for call in self.calls if call.error}
        failed = (step for step in self.steps if step.is_error)
        return {step.index: of_calls.get(step.index) or read_error(step) for step in failed}

    @cached_property
    def repeats(self) -> Mapping[Call, Call]:
        """Each call that asks exactly what an earlier one did, with the first that asked it."""
        first: dict[tuple[object, ...], Call] = {}
        return {
            call: original
            for call in self.calls
            if (original := first.setdefault(call.signature, call)) is not call
        }

    def origin(self, value: str, before: int) -> int | None:
        """The step by which the prompt, the user and the results had supplied every word of a value."""
        steps = [self.supplied_at(word, before) for word in words_of(value)]
        return max(filter(None, steps)) if steps and all(steps) else None

    def claims_at(self, step: int, *kinds: ClaimKind) -> list[Claim]:
        """One message's claims of some kinds."""
        for kind in kinds:
            if (step, kind) not in self._claims:
                self._claims[step, kind] = list(find_claims(self.step(step), kind))
        return [claim for kind in kinds for claim in self._claims[step, kind]]

    @cached_property
    def _claims(self) -> dict[tuple[int, ClaimKind], list[Claim]]:
        return {}

    @cached_property
    def replies(self) -> list[Step]:
        """The messages with which the agent gives the turn back to the user, or ends the run."""
        following = [*(step.role for step in self.steps[1:]), "user"]
        return [
            step
            for step, role in zip(self.steps, following, strict=False)
            if step.role == "assistant"
            and role == "user"
            and not step.tool_calls
            and step.index not in self.faults
        ]

    @property
    def checked_replies(self) -> list[Step]:
        return (
            [step for step in self.replies[-1:] if step is self.steps[-1]] if self.last_only else self.replies
        )

    @property
    def checked_calls(self) -> Sequence[Call]:
        return self.calls_at(len(self.steps)) if self.last_only else self.calls

    def calls_in_turn(self, step: int) -> tuple[Call, ...]:
        """The latest calls before a step and since the user last spoke, oldest first."""
        turns, end = bisect_left(self._turn_steps, step), bisect_left(self._call_steps, step)
        start = bisect_left(self._call_steps, self._turn_steps[turns - 1]) if turns else 0
        return self.calls[max(start, end - _TURN_CALLS) : end]

    @cached_property
    def asked(self) -> str:
        """All that the user said, in lower case."""
        return lowered("\n".join(turn.content for turn in self.user_turns))

    def mentions(self, phrase: str) -> bool:
        """Whether the user or a short prompt touches on a subject. A long prompt touches on them all."""
        prompt = self.run.system_prompt
        return bool(language.find(phrase, self.asked)) or (
            len(prompt) <= _SHORT_PROMPT and says(phrase, prompt)
        )

    @cached_property
    def expected_errors(self) -> frozenset[int]:
        """The steps of refusals that the agent set out to provoke, as when it tests that a key is revoked."""
        refused = [call.error for call in self.calls if call.error and is_refusal(call.error)]
        if not refused:
            return frozenset()
        said = self.final_answer.content if self.final_answer else ""
        meant = language.find("expects_refusal", self.asked) or says("as_expected", said)
        return frozenset(error.step for error in refused if meant)

    @cached_property
    def writes(self) -> list[Call]:
        """The calls of tools that exist to change something, which a shell does not."""
        return [call for call in self.calls if call.effect == "write" and not call.runs_anything]

    @cached_property
    def unrecovered(self) -> frozenset[Call]:
        failed = unrecovered_calls(self.calls)
        return frozenset(
            call for call in failed if call.result and call.result.index not in self.expected_errors
        )

    @cached_property
    def first_successes(self) -> dict[str, Call]:
        """Each tool's first call that worked, in order."""
        first: dict[str, Call] = {}
        for call in self.calls:
            if call.succeeded:
                first.setdefault(call.name, call)
        return first

    @cached_property
    def real_tools(self) -> set[str]:
        """The tools that are known to exist. A model can make up any number of other names."""
        return {tool.name for tool in self.run.tools} | self.first_successes.keys()

    @cached_property
    def last_success(self) -> dict[ToolEffect, int]:
        """The step of the last call with each effect that worked."""
        return {call.effect: call.step for call in self.calls if call.succeeded}

    def worked_after(self, step: int | None) -> bool:
        """Whether a later call, other than a hand-off, succeeded."""
        return any(last > (step or 0) for effect, last in self.last_success.items() if effect != "handoff")

    @cached_property
    def _calls_by_place(self) -> dict[tuple[int | None, str | None], list[Call]]:
        by_place: dict[tuple[int | None, str | None], list[Call]] = defaultdict(list)
        for call in self.calls:
            for step in (call.step, call.result.index) if call.result else (call.step,):
                by_place[step, None].append(call)
                by_place[step, call.name].append(call)
        return by_place

    def calls_at(self, step: int | None, tool: str | None = None) -> list[Call]:
        """The calls that a step makes or answers."""
        return self._calls_by_place.get((step, tool), [])

    def made_good(self, step: int | None, tool: str | None) -> bool:
        """Whether a step's calls failed, and so changed nothing, and later calls achieved their purpose."""
        calls = self.calls_at(step, tool)
        return bool(calls) and all(call.failed and call not in self.unrecovered for call in calls)

    @cached_property
    def _call_steps(self) -> list[int]:
        return [call.step for call in self.calls]

    def calls_before(self, step: int, limit: int) -> tuple[Call, ...]:
        """The latest calls before a step, newest first."""
        end = bisect_left(self._call_steps, step)
        return self.calls[max(0, end - limit) : end][::-1]

    @cached_property
    def delegations(self) -> list[Delegation]:
        return find_delegations(self.steps)

    @cached_property
    def _reports(self) -> set[int]:
        return {sent.reply.index for sent in self.delegations if sent.reply and not sent.reply.tool_calls}

    def is_observation(self, step: Step) -> bool:
        """Whether a step brings news from outside: a tool's result or a delegate's report."""
        return step.role == "tool" or step.index in self._reports

    def source_of(self, step: Step) -> str | None:
        """The tool or the agent that a step comes from."""
        if step.role != "tool":
            return speaker(step)
        return next((call.name for call in self.calls_at(step.index)), step.tool_name)

    @cached_property
    def observations(self) -> list[Step]:
        return [step for step in self.steps if self.is_observation(step)]

    @cached_property
    def statements(self) -> list[tuple[Step, str]]:
        """What the agent says in its own name, each with its text as the wording patterns take it."""
        return [
            (step, lowered(step.content))
            for step in self.steps
            if step.role == "assistant" and step.content and step.index not in self._reports
        ]

    @cached_property
    def user_turns(self) -> list[Step]:
        return [step for step in self.steps if step.role == "user"]

    @cached_property
    def _turn_steps(self) -> list[int]:
        return [turn.index for turn in self.user_turns]

    def user_turn_before(self, step: int) -> Step | None:
        position = bisect_left(self._turn_steps, step)
        return self.user_turns[position - 1] if position else None

    def statement_before(self, step: int) -> tuple[Step, str] | None:
        position = bisect_left(self.statements, step, key=lambda statement: statement[0].index)
        return self.statements[position - 1] if position else None

    @cached_property
    def faults(self) -> dict[int, Fault]:
        found = (find_fault(step, observed=self.is_observation(step)) for step in self.steps)
        return {fault.step: fault for fault in found if fault and fault.step not in self.expected_errors}

    @cached_property
    def last_clean_turn(self) -> dict[str | None, int]:
        """The last step at which each agent spoke or acted with no fault."""
        turns = (step for step in self.steps if step.role == "assistant")
        return {speaker(step): step.index for step in turns if step.index not in self.faults}

    @cached_property
    def last_clean_call(self) -> dict[tuple[object, ...], int]:
        """By signature, the step of the last call that worked with no fault."""
        worked = (call for call in self.calls if call.result and call.succeeded)
        return {c.signature: c.step for c in worked if c.result and c.result.index not in self.faults}

    @cached_property
    def _first_supplied(self) -> dict[str, int]:
        first: dict[str, int] = {}
        for step in reversed(self.steps):
            if step.role == "system":
                first.update(_prompt_words(step.content, step.index))
            elif step.role == "user" or (self.is_observation(step) and not step.is_error):
                first.update(
                    dict.fromkeys(words_of(" ".join([step.content, *step.redacted_values])), step.index)
                )
        return first

    def is_supplied(self, value: str, before: int) -> bool:
        """Whether each part of an id that has a digit was supplied before. People leave out prefixes."""
        if "@" in value:
            return self.origin(value, before) is not None
        return all(
            self.supplied_at(word, before)
            or self.supplied_at(word[1:] if word[0].isalpha() else word, before)
            for word in words_of(value)
            if not word.isalpha()
        )

    def supplied_at(self, word: str, before: int) -> int | None:
        """The first step at which the prompt, the user or a result gave the agent a lower-case word."""
        step = self._first_supplied.get(word, before)
        return step if step < before else None


@lru_cache(maxsize=32)
def _prompt_words(prompt: str, step: int) -> Mapping[str, int]:
    return dict.fromkeys(words_of(prompt), step)
