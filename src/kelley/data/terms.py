"""Split a formula into sides, terms and factors, without looking at data."""

import ast
import keyword
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from kelley.data import expressions


class Factor(NamedTuple):
    """One factor of a term: a name ("lookup"), an expression ("python") or a number ("literal")."""

    expression: str
    method: str

    def tree(self) -> ast.expr:
        """Return the factor's unchecked syntax tree."""
        if self.method == "lookup":
            return ast.Name(self.expression, ast.Load())
        return expressions.read_tree(self.expression)

    def mentions(self, names: Collection[str]) -> bool:
        """Say whether the factor reads any of ``names``."""
        return any(name in names for name in expressions.variables(self.tree()))

    def source(self) -> str:
        """Return the factor as a formula spells it."""
        text = self.expression
        if self.method == "lookup":
            return text if text.isidentifier() and not keyword.iskeyword(text) else f"`{text}`"
        if self.method == "literal" or (
            re.match(r"[\w.]+\(", text) and isinstance(self.tree(), ast.Call)
        ):
            return text
        return f"{{{text}}}"


type Term = tuple[Factor, ...]
INTERCEPT: Term = (Factor("1", "literal"),)


def split_formula(formula: str) -> tuple[str, str]:
    """Return the two sides of ``"y ~ x"``. A left side that is one name loses its backticks."""
    if not isinstance(formula, str):
        raise TypeError(
            f"The formula must be a string such as 'y ~ x', not {type(formula).__name__}. "
            "It comes first, before the data."
        )
    depth, tildes = 0, []
    masked = expressions.QUOTED.sub(lambda match: "_" * len(match[0]), formula)
    for position, character in enumerate(masked):
        depth += (character in "([{") - (character in ")]}")
        if character == "~" and depth == 0:
            tildes.append(position)
    if len(tildes) == 1:
        left, right = formula[: tildes[0]].strip(), formula[tildes[0] + 1 :].strip()
        if left and right:
            return (left[1:-1] if re.fullmatch(r"`[^`]+`", left) else left), right
    raise ValueError(
        f"The formula {formula!r} must have one ~ with something on each side, as in 'y ~ x', "
        "or 'y ~ 1' for no predictors."
    )


def read_terms(right: str) -> list[Term]:
    """Return the terms of a formula's right side, in the order of the design's columns."""
    if not isinstance(right, str):
        raise TypeError(
            f"A formula's right side must be a string such as 'x + z', not {type(right).__name__}."
        )
    text, names = _alias_names(right)
    try:
        parsed = Formula(text)
    except (FormulaicError, SyntaxError, ValueError, KeyError, IndexError) as error:
        parsed, reason = None, _restore_names(str(error).partition("\n")[0], names)
    else:
        reason = "Give only a right side, with no ~ or |."
    if isinstance(parsed, SimpleFormula):
        _refuse_bare_power(text, names)
        return [
            tuple(
                Factor(names.get(f.expr) or _restore_names(f.expr, names), f.eval_method.value)
                for f in term.factors
            )
            for term in parsed
        ]
    if re.search(r"\([^()]*\|[^()]*\)", right):
        reason = "Random effects such as (1|g) are not supported. Write C(g) for group effects."
    elif re.search(r"(^|[\s+])\.($|[\s+-])", right):
        reason = "A dot for all other columns is not supported. List the columns."
    raise ValueError(f"Cannot read the formula {right!r}. {reason}")


def _alias_names(right: str) -> tuple[str, dict[str, str]]:
    """Swap awkward column names for plain ones.

    Inside a call, formulaic garbles a keyword, a name that begins another, and letters that
    Python normalises, such as the micro sign.
    """
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        name = match[0].strip("`")
        stable = unicodedata.is_normalized("NFKC", name)
        plain = not match[0].startswith("`") or (
            name.isidentifier() and not keyword.iskeyword(name)
        )
        if match[0][0] in "'\"" or (stable and plain):
            return match[0]
        return aliases.setdefault(name, f"_column_{len(aliases)}_")

    text = re.sub(rf"{expressions.QUOTED.pattern}|\w+", alias, right)
    return text, {alias: name for name, alias in aliases.items()}


def _restore_names(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\w+", lambda word: f"`{names[word[0]]}`" if word[0] in names else word[0], text)


def _refuse_bare_power(text: str, names: dict[str, str]) -> None:
    """Refuse x**2, which a formula reads as x crossed with itself: plain x."""
    outer, count = expressions.QUOTED.sub(lambda match: match[0].strip("`"), text), 1
    while count:
        outer, count = re.subn(r"\([^(){}]*\)|\{[^(){}]*\}", " @ ", outer)
    if match := re.search(r"([\w.]+)\s*(\*\*|\^)\s*([0-9]+)", outer):
        name = _restore_names(match[1], names)
        raise ValueError(
            f"In a formula, {name}{match[2]}{match[3]} means just {name}. For the power, write "
            f"I({name}**{match[3]})."
        )


def write_terms(terms: Iterable[Term]) -> str:
    """Return a right side with an intercept and the given terms."""
    return " + ".join(":".join(map(Factor.source, term)) for term in terms) or "1"


def error_free_terms(right: str, latents: Collection[str]) -> list[Term]:
    """Return the terms without a latent, then what the others leave once their latents go."""
    kept: list[Term] = []
    partners: list[Term] = []
    for term in read_terms(right):
        named = [factor for factor in term if factor.method != "literal"]
        free = tuple(factor for factor in named if not factor.mentions(latents))
        if free:
            (kept if len(free) == len(named) else partners).append(free)
    for partner in partners:
        # poly(x, 2) + skill:x must not become poly(x, 2) + x, so the larger basis stands for both.
        rivals = [term for term in kept if _overlap(term, partner)]
        if all(_size(partner) > _size(term) for term in rivals):
            kept = [term for term in kept if term not in rivals] + [partner]
    return kept


def _overlap(first: Term, second: Term) -> bool:
    """Say whether two terms may span a common direction, judging by their text."""
    return len(first) == len(second) and all(
        any(_factors_overlap(one, other) for other in others)
        for ones, others in ((first, second), (second, first))
        for one in ones
    )


def _factors_overlap(first: Factor, second: Factor) -> bool:
    one, other = first.tree(), second.tree()
    if set(expressions.variables(one)) != set(expressions.variables(other)):
        return False
    if math.inf in (_width(one), _width(other)):
        return True
    (base, power), (other_base, other_power) = _core(one), _core(other)
    if base != other_base:
        return False
    return power == other_power or power <= _width(other) > 1 or other_power <= _width(one) > 1


def _core(node: ast.expr) -> tuple[str, float]:
    """Return what an expression is a power of, ignoring shifts, scalings and bases."""
    match node:
        case ast.Call(ast.Name(name), [inner, *_]) if (
            name in expressions.SCALINGS | expressions.BASES | {"I"}
        ):
            return _core(inner)
        case ast.UnaryOp(_, inner):
            return _core(inner)
        case ast.BinOp(inner, ast.Pow(), ast.Constant(int(power))) if power > 0:
            base, inner_power = _core(inner)
            return base, inner_power * power
        case ast.BinOp(inner, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), other) if _fixed(
            other
        ):
            return _core(inner)
        case ast.BinOp(other, ast.Add() | ast.Sub() | ast.Mult(), inner) if _fixed(other):
            return _core(inner)
    return ast.dump(node), 1


def _fixed(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return expressions.builtin(expressions.function_name(node)) in expressions.SUMMARIES
    return not expressions.variables(node)


def _width(node: ast.expr) -> float:
    """Return the highest power of its argument that a factor spans."""
    match node:
        case ast.Call(ast.Name("C")):
            return math.inf
        case ast.Call(ast.Name("poly"), [_, ast.Constant(int(degree)), *_]):
            return degree
        case ast.Call(ast.Name(name), _, keywords) if name in expressions.BASES:
            for option in keywords:
                if option.arg == "degree" and isinstance(option.value, ast.Constant):
                    return float(str(option.value.value))
            return 1 if name == "poly" else 3
    return 1


def _size(term: Term) -> float:
    return math.prod(_width(factor.tree()) for factor in term)
