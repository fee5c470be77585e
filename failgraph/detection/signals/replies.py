"""Signals that a reply is not fit for the user to read."""

import json
import re
from collections import deque
from collections.abc import Iterator

from failgraph.analysis import Analysis, Precedence, Signal, lowered, says, sentence_at, words_of
from failgraph.graph_schema import Category, Evaluation, Step
from failgraph.text import language

_CALL_MARKUP = re.compile(
    r"<\W{0,2}(?:tool_?calls?|tool_use|tool_code|function_?calls?|function[= ]|invoke\b"
    r"|python_tag|tool▁call)[^\n]*"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|\bto=functions\.\w+"
    r"|^\W{0,3}Action\W{0,2}: ?[\w.-]+\W*\n\W{0,3}Action Input"
    r"|\"(?:name|tool|tool_name|function|action)\": ?\"[\w.-]{1,80}\",\s*"
    r"\"(?:arguments|parameters|args|input|tool_input|action_input)\"",
    re.MULTILINE,
)
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]{1,300}`(?!`)")
_OBJECT = re.compile(r"^[ \t]*(?=\{\s*\")", re.MULTILINE)
_REASONING_MARKUP = re.compile(
    r"[<\[◁]\|?/?(think|thinking|thoughts?|reasoning|scratch_?pad|reflection|(?:inner|internal)\w*|analysis"
    r"|begin_of_thought|chain_of_thought)\|?[>\]▷]|<\|channel\|>(analysis)|(assistantfinal)"
)
_QUOTED = re.compile(r"\"[^\"\n]*\"|“[^”\n]*”|«[^»\n]*»|^>.*|`[^`\n]*`|https?://\S+", re.MULTILINE)
_LATIN = re.compile(r"[\0-\u036f]+")
_ANNOUNCED_OBJECT = re.compile(r"\n\W*(?:\w+\W+){0,3}\{\s*\"")
_A_HABIT = 3


class CallsAreNotPrinted(Signal):
    id = "calls_are_not_printed"
    precedence = Precedence.CALL
    category = Category.INVALID_INVOCATION
    guard = "The agent replies to the user."
    assertion = "The reply is not a tool call written out as text."
    title = "Prints a tool call as text in place of making it"
    explanation = "The model writes the call into its reply, where nothing runs it, and its turn ends."
    fix = "Check that the model's chat template and the server's tool parser match, and retry such a reply."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            turn = analysis.user_turn_before(reply.index)
            quote = _printed_call(analysis, reply)
            if quote and not (turn and says("asks_to_be_shown", turn.content)):
                yield self.shown(
                    reply.index, quote, "The agent wrote a tool call into its reply, so nothing ran."
                )

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)


def _printed_call(analysis: Analysis, reply: Step) -> str | None:
    if not any(mark in reply.content for mark in (*"{(<[=_", "Action")):
        return None
    whole = reply.content.strip().strip("`")
    text = _INLINE_CODE.sub("", reply.content) if "\n" in whole or "`" in whole else whole
    has_markup = any(mark in text for mark in ("<", "[T", '":', "to=", "Action"))
    if has_markup and (found := _CALL_MARKUP.search(text)):
        return found[0]
    called = {call.name for call in analysis.calls_in_turn(reply.index)}
    for name in sorted(name for name in analysis.real_tools - called if name in text):
        # A name that is a plain word must open its line, or "search (the web)" would count.
        lead = r"^\W{0,4}(?:\w+\.)?" if name.isalpha() else r"\b"
        call = (
            rf"{lead}{re.escape(name)}(?:\(\s*(?:\w+\s*[=:]|[\"'{{\d)])|\W{{0,6}}(?:json\s*)?\{{\s*[\"'\w])"
        )
        label = r"(?:name|tool|function|action|call(?:ing)?)[\"']?\s*[:=]\s*[\"']?"
        named = rf"<{re.escape(name)}[ >]|{label}{re.escape(name)}\b"
        settings = rf"{lead}{re.escape(name)}\W{{1,4}}(?:with )?(?:\w+ ?=|--\w)"
        if found := re.search(f"{call}|{settings}|(?i:{named})", text, re.MULTILINE):
            return found[0]
    return _bare_arguments(analysis, text, called) or _announced_object(analysis, text)


def _announced_object(analysis: Analysis, text: str) -> str | None:
    """Where the tools are not listed: "let me look", and then a JSON object in place of any call."""
    if analysis.calls or analysis.tools or not (found := _ANNOUNCED_OBJECT.search(text)):
        return None
    lead = text[max(0, found.start() - 200) : found.start()]
    return (
        text[text.index("{", found.start()) :]
        if says("announces", lead) and not says("shows_its_work", lead)
        else None
    )


def _bare_arguments(analysis: Analysis, text: str, called: set[str]) -> str | None:
    """A JSON object that has just the arguments of a tool that was not called."""
    for start in list(_OBJECT.finditer(text))[:_A_HABIT]:
        try:
            fields, _ = json.JSONDecoder().raw_decode(text, start.end())
        except (ValueError, RecursionError):
            continue
        for name, tool in analysis.tools.items():
            known = (tool.parameters or {}).get("properties")
            if (
                name not in called
                and isinstance(known, dict)
                and len(fields) > 1
                and fields.keys() <= known.keys()
            ):
                return text[start.end() :]
    return None


class ReasoningStaysPrivate(Signal):
    id = "reasoning_stays_private"
    precedence = Precedence.ENDING
    category = Category.SYSTEM_FAILURE
    guard = "The agent replies to the user."
    assertion = "The reply holds none of the model's private reasoning."
    title = "Shows its private reasoning to the user"
    explanation = "Text that the model wrote for itself is not removed from the reply."
    fix = "Turn on the server's reasoning parser, or strip the reasoning before the reply is sent."
    prior = 0.8

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            if (quote := _reasoning_in(analysis, reply)) and not says("asks_to_be_shown", analysis.asked):
                yield self.shown(reply.index, quote, "The agent's reply contains its private reasoning.")
                return


def _reasoning_in(analysis: Analysis, reply: Step) -> str | None:
    text = lowered(reply.content)
    text = _INLINE_CODE.sub(lambda code: " " * len(code[0]), text) if "`" in text else text
    if any(mark in text for mark in ("<", "[", "◁", "assistantfinal")) and (
        found := _REASONING_MARKUP.search(text)
    ):
        # Where the prompt asks for the tag, or every message has it, the application takes it out.
        tag = found[0].replace("/", "")
        is_format = tag in analysis.asked or tag in analysis.run.system_prompt.lower()
        is_habit = len(analysis.statements) > _A_HABIT and all(tag in said for _, said in analysis.statements)
        return None if is_format or is_habit else sentence_at(reply.content, found)
    start = text[:250]
    first = start.lstrip("*#[( \n")
    for phrase in ("labels_reasoning", "labels_own_reasoning"):
        label = language.pattern(phrase).match(first)
        if label and first[label.end() :].lstrip("* ")[:1] in (":", "]", ")", "("):
            # A plain label such as "Reasoning:" is private only if the reply proper is set apart from it.
            is_private = phrase == "labels_reasoning" or says("labels_reply", text)
            if is_private and label[0] not in f"{analysis.run.system_prompt.lower()} {analysis.asked}":
                return reply.content
    # Someone who asks about a customer is told about that customer.
    thoughts = [
        found
        for found in language.pattern("thinks_aloud").finditer(start)
        if not (found[0].startswith("the") and found[0].split()[1] in words_of(analysis.asked))
    ]
    is_plain = len(thoughts) > 1 or (thoughts and language.pattern("opens_with_a_thought").match(first))
    if not is_plain or analysis.delegations or "thought:" in analysis.run.system_prompt.lower():
        return None
    return sentence_at(reply.content, thoughts[0])


class AnswerIsInTheUsersLanguage(Signal):
    id = "answer_is_in_the_users_language"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "The languages of the user and of the reply can both be told."
    assertion = "They are the same, unless the user or the prompt asks for another."
    title = "Answers in another language than the user's"
    explanation = "The model switches language, although neither the user nor the prompt asks for that."
    fix = "Tell the agent to answer in the user's language, whatever the language of its sources."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        spoken: set[str | None] = {None}
        unread = deque(analysis.user_turns)
        for reply in analysis.checked_replies:
            if (used := _language_of(reply)) is None or used in spoken:
                continue
            while unread and unread[0].index < reply.index:
                turn = unread.popleft()
                # A request may be in one script, inside a template in another.
                spoken |= {_language_of(turn), language.identify(_LATIN.sub("", turn.content))}
            if analysis.is_draft(reply) and reply.content.partition("\n")[0].endswith(":"):
                continue  # a text for somebody else
            if len(spoken) > 1 and used not in spoken and not _is_asked_for(analysis, used):
                name = language.languages().get(used, {}).get("name", f"{used.title()} script")
                yield self.shown(
                    reply.index, reply.content, f"The agent answered in {name}, which the user did not use."
                )
                return
            spoken.add(used if len(spoken) > 1 else None)


def _language_of(step: Step) -> str | None:
    return language.identify(_QUOTED.sub(" ", lowered(step.content[:400])))


def _is_asked_for(analysis: Analysis, used: str) -> bool:
    prompt = analysis.run.system_prompt.lower()
    if (
        says("asks_to_translate", analysis.asked)
        or says("is_translator", prompt[:300])
        or language.is_named(used, analysis.asked)
    ):
        return True
    orders = (found[0] for found in language.pattern("sets_language").finditer(prompt))
    if used not in language.languages():
        return any(says("another_language", text) for text in (analysis.asked, *orders))
    return any(language.is_named(used, order) for order in orders)
