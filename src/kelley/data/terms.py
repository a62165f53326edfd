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


class GroupTerm(NamedTuple):
    """`(right | columns)`: effects that differ between the groups which the columns form."""

    right: str
    columns: tuple[str, ...]
    is_correlated: bool = True


def split_groups(right: str) -> tuple[str, list[GroupTerm]]:
    """Return a right side without its group terms, and those terms, in lme4's notation."""
    outer, kept, found = _outermost(right), [], []
    for piece in re.finditer(r"[^+]+", outer):
        text, bracket = (
            right[slice(*piece.span())],
            re.fullmatch(r"\s*(@+)\s*(-.*)?", piece[0], re.S),
        )
        inside = text[bracket.start(1) + 1 : bracket.end(1) - 1] if bracket else ""
        if not bracket or not (bar := re.search(r"\|\|?", _outermost(inside))):
            kept.append(text)
            continue
        kept.append(text[bracket.end(1) :])
        effects, groups = inside[: bar.start()].strip(), inside[bar.end() :].strip()
        terms = [term for term in read_terms(groups) if term != INTERCEPT] if groups else []
        if not (effects and terms) or any(f.method != "lookup" for term in terms for f in term):
            raise ValueError(
                f"Cannot read the group term ({inside}). Put effects before the bar and plain "
                "column names after it, as in (1 | school), (1 + x | school) or (1 | school/room)."
            )
        found += [GroupTerm(effects, tuple(f.expression for f in x), bar[0] == "|") for x in terms]
    return (" + ".join(filter(str.strip, kept)) or "1" if found else right), found


def quote_between(right: str) -> tuple[str, dict[str, list[str]]]:
    """Return a right side with each `between(...)` turned into a name, and their arguments."""
    found: dict[str, list[str]] = {}

    def quote(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        arguments = [part.strip().strip("`") for part in match[1].split(",")]
        found[name := f"between({', '.join(arguments)})"] = arguments
        return f"`{name}`"

    pattern = rf"{expressions.QUOTED.pattern}|(?<![\w.])between\(((?:`[^`]*`|[^()`])*)\)"
    return re.sub(pattern, quote, right), found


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
        reason = (
            "Group effects belong in the model's formula, each added as a term of its own, as in "
            "`y ~ x + (1 + x | school)`."
        )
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
