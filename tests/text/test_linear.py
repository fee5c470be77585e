"""Every regular expression in the package takes time in proportion to its text.

Each is fed texts that are drawn from its own parse tree, to keep one of its repeats busy. Only this
thread's processor time is read, and only as a ratio, so a loaded machine changes nothing.
"""

import ast
import builtins
import random
import re
import time
from collections import ChainMap, defaultdict
from importlib import import_module
from pathlib import Path
from re import _compiler, _parser
from re import _constants as sre

import pytest

import failgraph
from failgraph.text import language

ROOT = Path(failgraph.__file__).parent
ALPHABET = " \n\taA1_-.,:/\\|\"'`<>=@#*{}[]()é"
REPEATS = (sre.MAX_REPEAT, sre.MIN_REPEAT, sre.POSSESSIVE_REPEAT)
UNBOUNDED = 1_000
LENGTH = 3_000
TRIES = 4


def expressions():
    """Each pattern with where it stands, and the method that does the most work of those it is used with."""
    for file in sorted(ROOT.rglob("*.py")):
        source = file.read_text("utf-8")
        if "\nimport re\n" not in source:
            continue
        place = file.relative_to(ROOT.parent).with_suffix("")
        scope = vars(import_module(".".join(place.parts).removesuffix(".__init__")))
        for name, value in scope.items():
            methods = set(re.findall(rf"\b{name}\.(\w+)", source)) - {"pattern"}
            method = max(methods) if methods and methods <= {"match", "fullmatch"} else "findall"
            yield from ((f"{place}: {name}", pattern, method) for pattern in patterns_in(value))
        for function in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)):
            yield from inline_expressions(function, scope, place)
    english = language.languages()["en"]
    for name in (*english["phrases"], *english["fragments"]):
        yield f"language: {name}", language.pattern(name), "findall"


def patterns_in(value):
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str):
        yield value
    elif isinstance(value, tuple | list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(inner)
    elif type(value).__module__.startswith("failgraph.") and hasattr(value, "__dataclass_fields__"):
        yield from patterns_in(vars(value))


def inline_expressions(function, scope, place):
    """A local variable in a pattern stands for one word."""
    names = ChainMap(scope, vars(builtins), defaultdict(lambda: "word"))
    for node in ast.walk(function):
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if re.fullmatch(r"re\.(?!escape)\w+", called):
            flags = [
                ast.unparse(one) for one in ast.walk(node) if re.fullmatch(r"re\.[A-Z]+", ast.unparse(one))
            ]
            try:
                source = eval(ast.unparse(node.args[0]), {}, names)
            except (AttributeError, TypeError):
                continue  # built from the language files, or from a setting
            pattern = re.compile(source, eval("|".join(flags) or "0"))
            yield f"{place}:{node.lineno}", pattern, called[3:] if "match" in called else "findall"


def sample(tree, draw, pumps, before=""):
    """A text that roughly fits. `pumps` gets what leads up to each long repeat, and what it repeats."""
    text = ""
    for kind, value in tree:
        so_far = before + text
        if kind is sre.LITERAL:
            text += chr(value)
        elif kind in (sre.IN, sre.ANY, sre.NOT_LITERAL):
            text += draw.choice(members(tree, (kind, value)) or "a")
        elif kind is sre.BRANCH:
            text += draw.choice([sample(branch, draw, pumps, so_far) for branch in value[1]])
        elif kind in (sre.SUBPATTERN, sre.ATOMIC_GROUP):
            text += sample(value[-1] if kind is sre.SUBPATTERN else value, draw, pumps, so_far)
        elif kind in (sre.ASSERT, sre.ASSERT_NOT):
            sample(value[1], draw, pumps, so_far)
        elif kind in REPEATS:
            least, most, body = value
            once = sample(body, draw, pumps, so_far)
            if most > UNBOUNDED:
                fitting = members(body, body[0]) if len(body) == 1 else []
                pumps.update((so_far, pump) for pump in (once, *(c for c in fitting if c in " \na1")) if pump)
            text += once * max(least, draw.randint(0, 1))
    return text


def members(tree, node):
    if node[0] not in (sre.IN, sre.ANY, sre.NOT_LITERAL):
        return []
    own = [chr(value) for kind, value in node[1] if kind is sre.LITERAL] if node[0] is sre.IN else []
    single = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), re.DOTALL | re.UNICODE)
    return single.findall(ALPHABET + "".join(own))


def attacks(pattern):
    """Each is a start and a piece to repeat."""
    draw, pumps = random.Random(0), set()
    tree = _parser.parse(pattern.pattern, pattern.flags)
    for _ in range(TRIES):
        sample(tree, draw, pumps)
    shapes = (((start, pump), ("", start + pump), ("", f"{start}{pump} ")) for start, pump in pumps)
    return sorted({attack for shape in shapes for attack in shape})


def cost(run, start, piece, length):
    text = f"{start}{piece * (length // len(piece))}\x00!"
    began = time.thread_time_ns()
    run(text)
    return time.thread_time_ns() - began


def worst_attack(pattern, method):
    """Eight times the text costs a linear pattern 8 times as much, and a quadratic one 64 times."""
    run, quadratic = getattr(pattern, method), re.compile("a*+b").findall
    suspicious = min(cost(quadratic, "", "a", LENGTH) for _ in range(2)) / 8
    for attack in attacks(pattern):
        if cost(run, *attack, LENGTH) > suspicious:
            short = min(cost(run, *attack, LENGTH // 2) for _ in range(3))
            if all(cost(run, *attack, LENGTH * 4) > 28 * short for _ in range(3)):
                return attack
    return None


@pytest.mark.parametrize("source", [r"\s*x", r"\d+\.x", r"<a>.*</a>", r"(?m)^\s*\|"])
def test_a_quadratic_expression_is_caught(source):
    assert worst_attack(re.compile(source), "findall")


def test_every_expression_is_linear():
    found = {(pattern, method): place for place, pattern, method in expressions()}
    slow = {
        place: attack
        for (pattern, method), place in found.items()
        if (attack := worst_attack(pattern, method))
    }

    assert len(found) > 100
    assert slow == {}
