"""Split a formula into sides, terms and factors, without looking at data."""

import ast
import re
from collections.abc import Collection
from typing import NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from kelley.data import expressions


class Factor(NamedTuple):
    """One factor of a term: a name ("lookup"), an expression ("python") or a number ("literal")."""

    expression: str
    method: str

    def tree(self) -> ast.expr:
        if self.method == "lookup":
            return ast.Name(self.expression)
        return expressions.parse(self.expression)

    def mentions(self, names: Collection[str]) -> bool:
        return any(name in names for name in expressions.variables(self.tree()))

    def __str__(self) -> str:
        text = self.expression
        if self.method == "lookup":
            return text if expressions.is_plain(text) else f"`{text}`"
        is_call = re.fullmatch(r"[\w.]+@+", _outermost(text))
        return text if is_call or self.method == "literal" else f"{{{text}}}"


type Term = tuple[Factor, ...]
INTERCEPT: Term = (Factor("1", "literal"),)


def split_formula(formula: str) -> tuple[str, str]:
    """Return the two sides of ``"y ~ x"``. A left side that is one name loses its backticks."""
    if not isinstance(formula, str):
        raise TypeError(f"The formula comes first, as a string, not {type(formula).__name__}.")
    at = _outermost(formula).find("~")
    left, right = formula[:at].strip(), formula[at + 1 :].strip()
    if _outermost(formula).count("~") != 1 or not (left and right):
        raise ValueError(f"The formula {formula!r} needs one ~, as in 'y ~ x' or 'y ~ 1'.")
    return (left[1:-1] if re.fullmatch(r"`[^`]+`", left) else left), right


def read_terms(right: str) -> list[Term]:
    """Return the terms of a formula's right side, in the order of the design's columns."""
    outer = _outermost(right)
    if match := re.search(r"([\w.]+@*)\s*(?:\*\*|\^)\s*([0-9]+)", outer):
        base = right[match.start() : match.end(1)]
        raise ValueError(
            f"A formula reads a power of {base} as {base}. Write I({base}**{match[2]})."
        )

    def unquote(match: re.Match[str]) -> str:
        name = match[0].strip("`")
        return name if outer[match.start()] != "@" and expressions.is_plain(name) else match[0]

    # Inside a call, formulaic garbles any text that holds a backticked name. Outside, `x` is x.
    text, names = expressions.alias_names(expressions.QUOTED.sub(unquote, right))

    def restore(text: str) -> str:
        return re.sub(r"\w+", lambda x: f"`{names[x[0]]}`" if x[0] in names else x[0], text)

    try:
        parsed, reason = Formula(text), "Give only a right side, with no ~ or |."
    except (FormulaicError, SyntaxError, ValueError, LookupError) as error:
        parsed, reason = None, restore(str(error).partition("\n")[0])
    if isinstance(parsed, SimpleFormula):
        return [
            tuple(
                Factor(names.get(f.expr, restore(f.expr)), f.eval_method.value) for f in x.factors
            )
            for x in parsed
        ]
    if re.search(r"\([^()]*\|[^()]*\)", right):
        reason = "Random effects such as (1|g) are not supported. C(g) gives fixed effects."
    elif re.search(r"(^|[\s+])\.($|[\s+-])", right):
        reason = "A dot for all other columns is not supported. List the columns."
    raise ValueError(f"Cannot read the formula {right!r}. {reason}")


def write_term(term: Term) -> str:
    """Return a term as a formula spells it."""
    return ":".join(map(str, term))


def _outermost(text: str) -> str:
    """Overwrite what is quoted with _ and what is bracketed with @, keeping every position."""
    text, count = expressions.QUOTED.sub(lambda match: "_" * len(match[0]), text), 1
    while count:
        text, count = re.subn(r"[(\[{][^()\[\]{}]*[)\]}]", lambda match: "@" * len(match[0]), text)
    return text
