"""Compile and evaluate CEL. Only the sandbox's worker imports this."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from failgraph.checks.cel.facts import Facts, Place, places_by_scope
from failgraph.checks.cel.look_back import LookBack
from failgraph.checks.cel.rules import STRING_LITERAL, CelResult, Program, names_in
from failgraph.graph_schema import one_line
from failgraph.text import sentences

_TEXT, _ANY, _INT, _BOOL = cel.Type.STRING, cel.Type.DYN, cel.Type.INT, cel.Type.BOOL
_MAP = cel.Type.Map(_TEXT, _ANY)
_BEFORE = {"last_user": _TEXT, "last_reply": _TEXT, "previous_tool": _TEXT}
_STEP = _BEFORE | {"step": _INT, "agent": _TEXT, "text": _TEXT, "tools": cel.Type.List(_TEXT)}
_VARIABLES = {
    "call": _STEP | {"tool": _TEXT, "args": _MAP, "result": _ANY, "failed": _BOOL},
    "step": _STEP,
    "run": _BEFORE | {"steps": _INT, "calls": cel.Type.List(_MAP)},
}
_FUNCTIONS = {
    "called": (_BOOL, [[_TEXT], [_TEXT, _MAP]]),
    "count": (_INT, [[_TEXT], [_TEXT, _MAP]]),
    "result_of": (_ANY, [[_TEXT], [_TEXT, _MAP]]),
    "seen": (_BOOL, [[_TEXT], [_INT], [cel.Type.DOUBLE]]),
}

_PATTERN = re.compile(rf"(matches\(\s*+)?({STRING_LITERAL})(\s*+\))?")
_NOISE = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:\d+:\d+: )?| \(in container ''\)| \[[A-Z_]+\]$")
_MIXED_NUMBERS = re.compile(r"\((?:double, int(?:64)?|int(?:64)?, double)\)")
_SENTENCES_SEARCHED = 200


class CelError(Exception):
    """An expression does not compile, or gave no yes or no."""


class Engine:
    def __init__(self) -> None:
        self.load(Facts([], []))
        extensions = [
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ]
        functions = [self._declare(name) for name in _FUNCTIONS]
        self._environments = {
            scope: cel.NewEnv(variables=variables, extensions=extensions, functions=functions)
            for scope, variables in _VARIABLES.items()
        }
        self._compiled = lru_cache(maxsize=1024)(self._compile)

    def load(self, facts: Facts, since: int = 0) -> None:
        self._since = since
        self._earlier = LookBack(facts)
        self._places = places_by_scope(facts)
        self._calls_before = {place.step: place.calls_made for place in self._places["step"]}

    def compile_error(self, rule: Program) -> str | None:
        try:
            self._compiled(rule.scope, rule.guard)
            self._compiled(rule.scope, rule.assertion)
        except CelError as error:
            return str(error)
        return None

    def results(self, rule: Program) -> Iterator[CelResult]:
        """One result for each place where the rule's guard holds."""
        if problem := self.compile_error(rule):
            yield CelResult("error", None, problem)
            return
        needs_result = bool(names_in(rule.guard, rule.assertion) & {"result", "failed"})
        for position, place in enumerate(self._places[rule.scope]):
            if place.step < self._since or (needs_result and place.call and place.call.result_step is None):
                continue
            if result := self._result(rule, position, place):
                yield result

    def _result(self, rule: Program, position: int, place: Place) -> CelResult | None:
        earlier, result = self._earlier, None
        earlier.step = place.step
        earlier.calls_returned = self._calls_before[place.step] if rule.in_any_order else place.calls_made
        for calls_made in sorted({earlier.calls_returned, place.calls_made}):
            earlier.calls_made = calls_made
            try:
                if not self._holds(rule.scope, rule.guard, place.variables):
                    continue
                if not self._holds(rule.scope, rule.assertion, place.variables):
                    return self._violation(rule, position, place)
            except CelError as error:
                return CelResult("error", position, str(error))
            result = CelResult("passed", position)
        return result

    def _violation(self, rule: Program, position: int, place: Place) -> CelResult:
        """Where one sentence of the text is enough to break the rule, that sentence is the evidence."""
        if "text" not in names_in(rule.assertion) or self._breaks(rule, place, ""):
            return CelResult("violated", position)
        parts = sentences(place.variables.get("text", ""))[:_SENTENCES_SEARCHED]
        culprit = next((sentence for sentence in parts if self._breaks(rule, place, sentence)), None)
        return CelResult("violated", position, culprit)

    def _breaks(self, rule: Program, place: Place, text: str) -> bool:
        try:
            return not self._holds(rule.scope, rule.assertion, place.variables | {"text": text})
        except CelError:
            return False

    def _holds(self, scope: str, source: str, variables: dict[str, Any]) -> bool:
        try:
            answer = self._compiled(scope, source).eval(data=variables)
        except RuntimeError as error:
            raise CelError(_explain(str(error))) from error
        if answer.type() == cel.Type.ERROR:
            raise CelError(_explain(answer.value()))
        if answer.type() != _BOOL:
            raise CelError(f"the expression gives {answer.type().name().lower()}, not true or false")
        return bool(answer.value())

    def _compile(self, scope: str, source: str) -> Any:
        environment = self._environments[scope]
        try:
            expression = environment.compile(source)
        except RuntimeError as error:
            message = _explain(str(error))
            if "undeclared reference" in message:
                message += f"; scope {scope} has {', '.join([*sorted(_VARIABLES[scope]), *_FUNCTIONS])}"
            raise CelError(message) from error
        if expression.return_type() not in (_BOOL, _ANY):
            raise CelError(
                f"the expression gives {expression.return_type().name().lower()}, not true or false"
            )
        # The compiler does not look into patterns, so a bad one would show only on some later run.
        for literal in (text for call, text, end in _PATTERN.findall(source) if call and end):
            if "\b" in environment.compile(literal).eval().value():
                raise CelError(r"\b is a backspace in a plain string; write the pattern as r'...'")
            trial = environment.compile(f"''.matches({literal})").eval()
            if trial.type() == cel.Type.ERROR:
                raise CelError(_explain(trial.value()))
        return expression

    def _declare(self, name: str) -> Any:
        returns, signatures = _FUNCTIONS[name]
        overloads = [
            cel.Overload(f"{name}_{number}", returns, parameters, impl=partial(self._look_back, name))
            for number, parameters in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    def _look_back(self, name: str, *arguments: Any) -> Any:
        return getattr(self._earlier, name)(*arguments)


def _explain(message: str) -> str:
    line = one_line(_NOISE.sub("", message.partition("\n")[0]), 200)
    if _MIXED_NUMBERS.search(line):
        return f"{line}; wrap both numbers in double()"
    if line.startswith("Key not found"):
        return f"{line}; test for it with has() in the guard"
    return line
