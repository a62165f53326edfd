"""Check and evaluate the Python expressions inside a formula.

Formulas are read back from saved fits, so they never reach `eval`. `parse` admits a small
grammar and a list of functions, and `Evaluator` walks the tree.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from kelley.data.frames import nearest

ELEMENTWISE = frozenset(
    {"abs", "absolute", "sign", "sqrt", "cbrt", "square", "power", "reciprocal"}
    | {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot", "deg2rad", "rad2deg"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "asinh", "acosh", "atanh"}
    | {"floor", "ceil", "round", "rint", "trunc", "mod", "floor_divide", "digitize"}
    | {"add", "subtract", "multiply", "divide", "negative", "minimum", "maximum", "clip"}
    | {"where", "isin", "logical_and", "logical_or", "logical_not"}
)
SUMMARIES = frozenset({"mean", "median", "std", "var", "min", "max", "sum", "quantile"})
BASES = frozenset({"poly", "bs", "cr", "cs", "cc"})
SCALINGS = frozenset({"scale", "center", "standardize"})
CONTRASTS = frozenset(
    {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
    | {f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")}
)
KNOWN = ELEMENTWISE | SUMMARIES | BASES | SCALINGS | CONTRASTS | {"C", "I"}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "np.nan": np.nan}

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_PYTENSOR_NAMES = {
    "equal": "eq",
    "not_equal": "neq",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "absolute": "abs",
}
_GRAMMAR = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.keyword),
    *(ast.BinOp, ast.BitAnd, ast.BitOr, *_ARITHMETIC),
    *(ast.UnaryOp, ast.UAdd, ast.USub, ast.Invert, ast.Compare, *_COMPARISONS),
)
QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")


def read_tree(expression: str) -> ast.expr:
    """Return an expression's unchecked tree, with each column or dotted name as one `Name`."""
    quoted: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return match[0]
        name = f"_quoted_{len(quoted)}_"
        quoted[name] = match[0][1:-1]
        return f" {name} "

    try:
        tree = ast.parse(QUOTED.sub(alias, expression).strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(
            f"Cannot read {expression!r} in the formula: {error.msg}. Put backticks around a "
            "column name that holds spaces or punctuation."
        ) from None
    return _Names(quoted).visit(tree)


class _Names(ast.NodeTransformer):
    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self.quoted.get(node.id, node.id), ast.Load())

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if isinstance(owner, ast.Name):
            return ast.Name(f"{owner.id}.{node.attr}", ast.Load())
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return ast.Name(name, ast.Load())
            case ast.Call(ast.Attribute(owner, method)) if method in SUMMARIES and not (
                isinstance(owner, ast.Name) and owner.id in ("np", "numpy", "contr")
            ):
                # x.std() is pandas' method, which divides by n - 1.
                if method in ("std", "var") and not node.keywords:
                    node.keywords = [ast.keyword("ddof", ast.Constant(1))]
                node = ast.Call(ast.Name(method, ast.Load()), [owner, *node.args], node.keywords)
        return self.generic_visit(node)


def parse(expression: str, context: Mapping[str, Any]) -> ast.expr:
    """Return an expression's tree, refusing any syntax or function that is not listed."""
    tree = read_tree(expression)
    for node in ast.walk(tree):
        private = isinstance(node, ast.keyword) and (node.arg or "_").startswith(("_", "out"))
        computed = isinstance(node, ast.Call) and not isinstance(node.func, ast.Name)
        if private or computed or not isinstance(node, _GRAMMAR):
            raise ValueError(
                f"{expression!r} is not allowed in a formula, which may hold columns, numbers, "
                "strings, arithmetic, comparisons, &, |, ~ and function calls. Compute it as a "
                'column first, or wrap it in a function and pass context={"name": function}.'
            )
    for name in functions(tree):
        if not callable(context.get(name)) and builtin(name) is None:
            guess = nearest(name, KNOWN | {f"np.{known}" for known in ELEMENTWISE})
            raise ValueError(
                f"Unknown function {name!r} in {expression!r}. "
                + (f"Did you mean {guess!r}? " if guess else "")
                + f'To use a function of your own, pass context={{"{name}": function}}.'
            )
    return tree


def builtin(name: str) -> str | None:
    """Return a listed function's name without its NumPy prefix, or None if it is not listed."""
    prefix, _, rest = name.partition(".")
    if prefix in ("np", "numpy"):
        return rest if rest in ELEMENTWISE | SUMMARIES else None
    return name if name in KNOWN else None


def function_name(node: ast.Call) -> str:
    """Return the name that a call is made by."""
    return ast.unparse(node.func)


def functions(tree: ast.AST) -> list[str]:
    """Return the names of the functions that an expression calls."""
    return [function_name(node) for node in ast.walk(tree) if isinstance(node, ast.Call)]


def variables(tree: ast.AST) -> list[str]:
    """Return the names that an expression reads as values, from left to right."""
    return list(dict.fromkeys(_variables(tree)))


def _variables(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and node.id not in CONSTANTS:
        yield node.id
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from _variables(child)


class Evaluator:
    """Evaluates arithmetic, comparisons and elementwise functions with the array library ``xp``."""

    def __init__(self, values: Mapping[str, Any], xp: Any = np) -> None:
        self.values = values
        self.xp = xp

    def lookup(self, name: str) -> Any:
        """Return what a name stands for."""
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name not in self.values:
            raise ValueError(f"No value was given for {name!r}.")
        return self.values[name]

    def number(self, node: ast.expr) -> Any:
        """Evaluate a node that is used in arithmetic."""
        value = self.value(node)
        if isinstance(value, int | float | str | list):
            # As floats, 9 ** 9 ** 9 overflows at once where Python's integers would hang.
            return np.float64(value)  # type: ignore[arg-type]
        return value * 1.0 if str(getattr(value, "dtype", "")) == "bool" else value

    def value(self, node: ast.expr) -> Any:
        """Evaluate a node."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.List(parts) | ast.Tuple(parts):
                return [self.value(part) for part in parts]
            case ast.Dict(keys, parts):
                pairs = zip(keys, parts, strict=True)
                return {self.value(key): self.value(part) for key, part in pairs if key}
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return -value
            case ast.UnaryOp(ast.Invert(), operand):
                return self.function("equal")(self.number(operand), 0)
            case ast.UnaryOp(sign, operand):
                return -self.number(operand) if isinstance(sign, ast.USub) else self.number(operand)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as join, right):
                a, b = (self.function("not_equal")(self.number(side), 0) for side in (left, right))
                return a & b if isinstance(join, ast.BitAnd) else a | b
            case ast.BinOp(left, operation, right):
                return _ARITHMETIC[type(operation)](self.number(left), self.number(right))
            case ast.Compare(left, operations, rights):
                result: Any = np.True_
                for relation, right in zip(operations, rights, strict=True):
                    result = self.compare(_COMPARISONS[type(relation)], left, right) & result
                    left = right
                return result
            case ast.Call():
                return self.call(node)
        raise ValueError(f"{ast.unparse(node)!r} is not allowed in a formula.")

    def compare(self, comparison: str, left: ast.expr, right: ast.expr) -> Any:
        """Evaluate one comparison, named as NumPy names it."""
        return self.function(comparison)(self.number(left), self.number(right))

    def call(self, node: ast.Call) -> Any:
        """Evaluate a call of `I` or an elementwise function."""
        name = builtin(function_name(node))
        if name == "I" and len(node.args) == 1:
            return self.value(node.args[0])
        if name not in ELEMENTWISE:
            raise ValueError(f"{function_name(node)!r} cannot be used in this way.")
        arguments = [
            self.value(argument) if isinstance(argument, ast.Constant) else self.number(argument)
            for argument in node.args
        ]
        function = self.function(name)
        # A ufunc would take one more argument as the array to overwrite.
        if isinstance(function, np.ufunc) and len(arguments) != function.nin:
            raise ValueError(f"{function_name(node)} takes {function.nin} argument(s).")
        return function(*arguments, **self.keywords(node))

    def keywords(self, node: ast.Call) -> dict[str, Any]:
        """Evaluate a call's keyword arguments."""
        return {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}

    def function(self, name: str) -> Callable[..., Any]:
        """Return the array library's function for a NumPy name."""
        found = getattr(self.xp, name, None) or getattr(
            self.xp, _PYTENSOR_NAMES.get(name, ""), None
        )
        if found is None:
            raise ValueError(f"{self.xp.__name__} has no {name!r}. Write it with other functions.")
        return found


def check_latent_factor(expression: str, tree: ast.expr, latents: Collection[str]) -> None:
    """Refuse a factor that is not an elementwise function of latents alone."""
    latent = next(name for name in variables(tree) if name in latents)
    for name in functions(tree):
        if builtin(name) not in ELEMENTWISE | {"I"}:
            raise ValueError(
                f"{expression!r} passes the latent {latent!r} to {name}(), which needs observed "
                f"values. Use arithmetic and NumPy functions, as in {latent} + I({latent}**2)."
            )
    for name in variables(tree):
        if name not in latents:
            raise ValueError(
                f"{expression!r} mixes the latent {latent!r} with {name!r} in one expression. "
                f"Write their interaction as {latent}:{name}."
            )
    try:
        with np.errstate(all="ignore"):
            evaluate_latent(expression, dict.fromkeys(latents, np.ones(2)), np)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot evaluate {expression!r}. {error}") from error


def evaluate_latent(expression: str, values: dict[str, Any], xp: Any) -> Any:
    """Evaluate a latent factor such as ``I(skill ** 2)`` with `numpy` or `pytensor.tensor`."""
    if expression in values:
        return values[expression]
    return Evaluator(values, xp).number(parse(expression, {}))
