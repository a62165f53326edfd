"""Read and evaluate the Python expressions inside a formula.

Formulas are read back from saved fits, so they never reach `eval`: `Evaluator` walks the tree.
"""

import ast
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

_UFUNCS = {name: f.nin for name, f in vars(np).items() if type(f) is np.ufunc and not f.signature}
ELEMENTWISE = {*_UFUNCS, "I", "round", "digitize", "clip", "where", "isin"}
SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile"}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "np.nan": np.nan}
QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")

# PyTensor's == compares identities, so equality and truth are spelt with inequalities.
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: lambda a: a,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: lambda a, b: (a <= b) & (a >= b),
    ast.NotEq: lambda a, b: ~((a <= b) & (a >= b)),
    ast.Invert: lambda a: abs(a) <= 0,
    ast.BitAnd: lambda a, b: ~((abs(a) <= 0) | (abs(b) <= 0)),
    ast.BitOr: lambda a, b: ~((abs(a) <= 0) & (abs(b) <= 0)),
}
_VALUES = (ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Dict)
_GRAMMAR = (*_VALUES, *OPERATORS, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.keyword)


def is_plain(name: str) -> bool:
    """Say whether Python reads a name as it is written. It would alter the micro sign, for one."""
    is_word = name.isidentifier() and not keyword.iskeyword(name)
    return is_word and unicodedata.is_normalized("NFKC", name)


def alias_names(text: str) -> tuple[str, dict[str, str]]:
    """Swap backticked and awkward names for aliases, and return what each stands for."""
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        name = match[0].strip("`")
        if match[0][0] in "'\"" or (name == match[0] and (name.isascii() or is_plain(name))):
            return match[0]
        return aliases.setdefault(name, f"_column_{len(aliases)}_")

    text = re.sub(rf"{QUOTED.pattern}|\w+", alias, text)
    return text, {alias: name for name, alias in aliases.items()}


def parse(expression: str) -> ast.expr:
    """Return a tree of listed syntax only, with each column or dotted name as one `Name`."""
    text, names = alias_names(expression)
    try:
        tree = _Names(names).visit(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(
            f"Cannot read {expression!r} in the formula: {error.msg}. Put backticks around a "
            "column name that holds spaces or punctuation."
        ) from None
    for node in ast.walk(tree):
        private = isinstance(node, ast.keyword) and (node.arg or "_").startswith(("_", "out"))
        computed = isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
        if private or computed or not isinstance(node, _GRAMMAR):
            raise ValueError(
                f"{expression!r} is not allowed in a formula, which may hold columns, constants, "
                "+ - * / ** %, comparisons, &, |, ~ and function calls. Compute it as a column "
                'first, or wrap it in a function and pass context={"name": function}.'
            )
    return tree


class _Names(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(name):
                return ast.Name(self.names.get(name, name))
            case ast.Attribute(owner, name) if isinstance(owner := self.visit(owner), ast.Name):
                return ast.Name(f"{owner.id}.{name}")
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return ast.Name(name)
            case ast.Call(ast.Attribute(owner, method), arguments, options) if (
                method in SUMMARIES and ast.unparse(owner) not in ("np", "numpy", "contr")
            ):
                # x.std() is pandas' method, which divides by n - 1.
                if method in ("std", "var") and not options:
                    options = [ast.keyword("ddof", ast.Constant(1))]
                node = ast.Call(ast.Name(method), [owner, *arguments], options)
        return self.generic_visit(node)


def functions(tree: ast.AST) -> list[str]:
    """Return the names of the functions that an expression calls."""
    return [ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)]


def variables(node: ast.AST) -> list[str]:
    """Return the names that an expression reads as values, from left to right."""
    if isinstance(node, ast.Name):
        return [] if node.id in CONSTANTS else [node.id]
    parts = node.args + node.keywords if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return list(dict.fromkeys(name for part in parts for name in variables(part)))


def unprefixed(name: str) -> str:
    """Return a listed NumPy function's name without the np. in front."""
    bare = re.sub(r"^(np|numpy)\.", "", name)
    return bare if bare in ELEMENTWISE or bare in SUMMARIES else name


class Evaluator:
    """Evaluates arithmetic, comparisons and elementwise functions with the array library ``xp``."""

    def __init__(self, values: Mapping[str, Any], xp: Any = np) -> None:
        self.values, self.xp = {**values, **CONSTANTS}, xp

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.values[name]
            case ast.List(parts) | ast.Tuple(parts):
                return [self.value(part) for part in parts]
            case ast.Dict(keys, parts):
                return {self.value(k): self.value(v) for k, v in zip(keys, parts, strict=True) if k}
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return -value
            case ast.UnaryOp(operation, operand):
                return OPERATORS[type(operation)](self.number(operand))
            case ast.BinOp(left, operation, right):
                return OPERATORS[type(operation)](self.number(left), self.number(right))
            case ast.Compare(left, relations, rights):
                results = map(self.compare, relations, [left, *rights], rights, strict=False)
                return reduce(operator.and_, results)
            case ast.Call(ast.Name(name)):
                return self.call(name, node)

    def number(self, node: ast.expr) -> Any:
        value = self.value(node)
        if isinstance(value, int | float | str | list):
            # As floats, 9 ** 9 ** 9 overflows at once where Python's integers would hang.
            return np.float64(value)  # type: ignore[arg-type]
        return value * 1.0 if str(getattr(value, "dtype", "")) == "bool" else value

    def compare(self, relation: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        return OPERATORS[type(relation)](self.number(left), self.number(right))

    def call(self, name: str, node: ast.Call) -> Any:
        name = unprefixed(name)
        # A ufunc would take one more argument as the array to overwrite.
        if len(node.args) != (count := (_UFUNCS | {"I": 1}).get(name, len(node.args))):
            raise ValueError(f"{name} takes {count} argument(s).")
        if name == "I":
            return self.value(node.args[0])
        if name not in ELEMENTWISE:
            raise ValueError(f"{name}() is not an elementwise function.")
        arguments = [x.value if isinstance(x, ast.Constant) else self.number(x) for x in node.args]
        function: Any = abs if name == "absolute" else getattr(self.xp, name, None)
        if function is None:
            raise ValueError(f"{self.xp.__name__} has no {name!r}. Write it with other functions.")
        return function(*arguments, **{str(x.arg): self.value(x.value) for x in node.keywords})


def evaluate_latent(expression: str, values: dict[str, Any], xp: Any) -> Any:
    """Evaluate a latent factor such as ``I(skill ** 2)`` with `numpy` or `pytensor.tensor`."""
    if expression in values:
        return values[expression]
    return Evaluator(values, xp).number(parse(expression))
