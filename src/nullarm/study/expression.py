"""Conditions such as `plain.loss < 4.0`: what they read, whether they hold, and by how much."""

import ast
import keyword
import math
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from simpleeval import InvalidExpression, SimpleEval

from nullarm.errors import nearest

MAX_LENGTH = 10_000
MAX_DEPTH = 100

Reference = tuple[str, ...]  # `plain.eval.loss` is ("plain", "eval", "loss").


class Mean(float):
    """A metric's mean, which keeps the values behind it for `min`, `max`, `median` and `sd`."""

    values: list[float]

    def __new__(cls, values: Iterable[float]) -> Self:
        listed = list(values)
        finite = all(map(math.isfinite, listed))
        mean = super().__new__(cls, statistics.mean(listed) if finite else sum(listed))
        mean.values = listed
        return mean


def _over(reduce: Callable[[list[float]], float]) -> Callable[..., float]:
    """One metric is reduced over its seeds or items; several arguments are reduced themselves."""
    return lambda first, *rest: reduce(
        first.values if isinstance(first, Mean) and not rest else [first, *rest]
    )


_FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "min": _over(min),
    "max": _over(max),
    "mean": _over(statistics.mean),
    "median": _over(statistics.median),
    "sd": _over(statistics.stdev),
}
_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ALLOWED = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.Compare, *_SIGNS),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Load),
)
_DOTTED = re.compile(r""""[^"]*"|'[^']*'|\b[^\W\d]\w*(?:\.\w+)+""")
_LITERALS = {"true": True, "false": False}


@dataclass(frozen=True)
class Compared:
    text: str
    observed: float
    operator: str
    bound: float
    margin: float
    holds: bool
    values: list[float]


@dataclass(frozen=True)
class Evaluation:
    holds: bool | None  # None if it cannot be computed: a division by zero, or a run that diverged.
    margin: float | None  # Of the comparison that decides it.
    comparisons: list[Compared]


class Expression:
    """A parsed condition. `names` may hold some that Python would not take, such as `seed-paired`."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"an expression has at most {MAX_LENGTH:,} characters.")
        self.text = " ".join(text.split())
        self.references: dict[str, Reference] = {}
        self._aliases: dict[str, str] = {}
        try:
            parsed = ast.parse(_DOTTED.sub(_subscript, self._alias(self.text, names)), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "too deeply nested")
            raise ValueError(f"cannot be read ({cause}). Write it like `plain.loss < 4.0`.") from None
        self._tree = self._bind(parsed, 0)
        if not self.references:
            raise ValueError("it reads no result, so no run could change it.")
        self.flags = [self.references[name] for name in self._flags(self._tree)]

    def _alias(self, text: str, names: Collection[str]) -> str:
        odd = [
            name for name in names if name in text and (not name.isidentifier() or keyword.iskeyword(name))
        ]
        if not odd:
            return text
        patterns = [
            re.escape(name)
            + (r"(?![\w=])" if name[0].isalpha() and not name.isalpha() else r"(?=\.[^\W\d]|\[)")
            for name in sorted(odd, key=len, reverse=True)
        ]

        def replace(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            self._aliases[alias := f"_alias{len(self._aliases)}"] = match[1]
            return alias

        return re.sub(rf"""(?<![\w.])({"|".join(patterns)})|"[^"]*"|'[^']*'""", replace, text)

    def _bind(self, node: Any, depth: int) -> Any:
        """Turn each dotted name into one variable, and refuse whatever is not arithmetic or logic."""
        if depth > MAX_DEPTH:
            raise ValueError(f"an expression is nested at most {MAX_DEPTH} deep.")
        match node:
            case ast.Name(id=name) if name in _LITERALS:
                return ast.Constant(_LITERALS[name])
            case ast.Name() | ast.Attribute() | ast.Subscript():
                reference = self._path(node)
                self.references[name := ".".join(reference)] = reference
                return ast.Name(name)
            case ast.Constant(value=int() | float()):
                return node
            case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]):
                if name not in _FUNCTIONS:
                    raise ValueError(f"unknown function `{name}`. {nearest(name, _FUNCTIONS)}")
                if len(node.args) > 1 and name in ("abs", "exp", "log", "sqrt"):
                    raise ValueError(f"`{name}` takes one argument.")
                node.args = [self._bind(argument, depth + 1) for argument in node.args]
                return node
        if type(node) not in _ALLOWED:
            raise ValueError(
                "an expression holds only numbers, results, `+ - * / **`, comparisons, `and`, `or`, `not` "
                f"and the functions {', '.join(_FUNCTIONS)}."
            )
        for field, child in ast.iter_fields(node):
            if isinstance(child, list):
                setattr(node, field, [self._bind(item, depth + 1) for item in child])
            else:
                setattr(node, field, self._bind(child, depth + 1))
        return node

    def _path(self, node: ast.expr) -> Reference:
        parts: list[str] = []
        while not isinstance(node, ast.Name):
            match node:
                case (
                    ast.Attribute(value=node, attr=part) | ast.Subscript(value=node, slice=ast.Constant(part))
                ):
                    parts.append(str(part))
                case _:
                    raise ValueError('name a result like `plain.loss` or `plain["eval/loss"]`.')
        return (self._aliases.get(node.id, node.id), *reversed(parts))

    def _flags(self, node: ast.expr) -> list[str]:
        """The names that stand alone as true or false."""
        match node:
            case ast.BoolOp(values=parts):
                return [name for part in parts for name in self._flags(part)]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._flags(operand)
            case ast.Name(id=name):
                return [name]
            case ast.Compare():
                return []
        raise ValueError(
            f"`{ast.unparse(node)}` is not a condition. Compare it with a bound, using `<` or `>`."
        )

    @property
    def constants(self) -> list[float]:
        found = (node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        return [float(value) for value in found if isinstance(value, int | float) and abs(value) < 1e300]

    def evaluate(self, read: Callable[[Reference], float]) -> Evaluation:
        values = {name: read(reference) for name, reference in self.references.items()}
        comparisons: list[Compared] = []
        holds, margin = self._decide(self._tree, values, comparisons)
        return Evaluation(holds, margin, comparisons)

    def _decide(
        self, node: ast.expr, values: Mapping[str, float], seen: list[Compared]
    ) -> tuple[bool | None, float | None]:
        match node:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                holds, margin = self._decide(operand, values, seen)
                return None if holds is None else not holds, None if margin is None else -margin
            case ast.BoolOp(op=operator, values=parts):
                return _join(
                    [self._decide(part, values, seen) for part in parts], isinstance(operator, ast.And)
                )
            case ast.Compare(left=left, ops=operators, comparators=rest):
                pairs = zip([left, *rest], operators, rest, strict=False)
                found = [self._compare(*pair, values) for pair in pairs]
                seen.extend(found)
                return _join(
                    [(None, None) if math.isnan(c.margin) else (c.holds, c.margin) for c in found], True
                )
        value = self._number(node, values)
        return None if math.isnan(value) else value == 1, None

    def _compare(
        self, left: ast.expr, op: ast.cmpop, right: ast.expr, values: Mapping[str, float]
    ) -> Compared:
        sign = _SIGNS[type(op)]
        if not any(isinstance(node, ast.Name) and node.id in values for node in ast.walk(left)):
            left, right, sign = right, left, _MIRRORED.get(sign, sign)
        observed, bound = self._number(left, values), self._number(right, values)
        gap = 0.0 if math.isclose(observed, bound, rel_tol=1e-12) else observed - bound  # 0.9 - 0.5 >= 0.4
        margin = {"<": -gap, "<=": -gap, "==": -abs(gap), "!=": abs(gap)}.get(sign, gap) + 0.0
        holds = margin >= 0 if sign in ("<=", ">=", "==") else margin > 0
        text = f"{ast.unparse(left)} {sign} {ast.unparse(right)}"
        return Compared(
            text, float(observed), sign, float(bound), margin, holds, getattr(observed, "values", [])
        )

    @staticmethod
    def _number(node: ast.expr, values: Mapping[str, float]) -> float:
        if isinstance(node, ast.Name):
            return values[node.id]
        if any(isinstance(part, ast.Name) and math.isnan(values.get(part.id, 0)) for part in ast.walk(node)):
            return math.nan
        evaluator = SimpleEval(functions=_FUNCTIONS, names=dict(values))
        evaluator.operators[ast.Pow] = math.pow
        try:
            return float(evaluator.eval("", previously_parsed=node))
        except (ArithmeticError, ValueError, InvalidExpression):
            return math.nan


def _subscript(match: re.Match[str]) -> str:
    """`ranks.8.loss` is not Python, but `ranks["8"]["loss"]` is."""
    head, *path = match[0].split(".")
    return match[0] if head[0] in "\"'" else head + "".join(f'["{part}"]' for part in path)


def _join(parts: list[tuple[bool | None, float | None]], every: bool) -> tuple[bool | None, float | None]:
    """`and` or `or` over outcomes that may be unknown."""
    outcomes = [holds for holds, _ in parts]
    holds = (not every) if (not every) in outcomes else None if None in outcomes else every
    margins = [margin for outcome, margin in parts if margin is not None and outcome == holds]
    return holds, (min if every else max)(margins, default=None)
