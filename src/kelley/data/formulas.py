"""Turn formulas into checked outcome vectors and design matrices.

formulaic parses the terms and codes their contrasts. The factors are evaluated here, so that
a formula read from a saved fit runs no code.
"""

import ast
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import types as formulaic_types

from kelley.data import expressions, frames, screening
from kelley.data.collinearity import dependencies
from kelley.data.expressions import evaluate_latent
from kelley.data.factors import FrameEvaluator, Memory
from kelley.data.frames import column_key, listing, show
from kelley.data.limits import refuse_large_data
from kelley.data.terms import (
    INTERCEPT,
    Factor,
    Term,
    error_free_terms,
    read_terms,
    split_formula,
    write_terms,
)

__all__ = [
    "Design",
    "build_design",
    "error_free_part",
    "evaluate_latent",
    "outcome",
    "outcome_columns",
    "rebuild_design",
    "split_formula",
]

type Context = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Design:
    """A formula's right side, evaluated on a frame.

    Attributes
    ----------
    terms
        The label of each column.
    matrix
        Rows by terms. A latent's column holds the product of its error-free factors.
    latent_factors
        For each column, the expressions of the factors that mention a latent.
    columns
        The frame's columns that were read.
    recipe
        JSON values from which `rebuild_design` makes the same columns for new rows.
    formula_terms
        For each column, the formula's term that it came from, such as ``C(school)``.
    """

    terms: tuple[str, ...]
    matrix: np.ndarray
    latent_factors: tuple[tuple[str, ...], ...]
    columns: tuple[str, ...]
    recipe: dict[str, Any]
    formula_terms: tuple[str, ...]


def outcome(left: str, frame: pd.DataFrame, *, context: Context = None) -> np.ndarray:
    """Return a formula's left side as float64, with NaN wherever a column it reads is blank."""
    context = _read_context(context)
    if _is_plain(left, frame):
        return screening.measurements(frame, column_key(frame, left), allow_missing=True)
    tree = expressions.parse(_unbraced(left), context)
    reader = FrameEvaluator(frame, context, Memory())
    present = np.ones(len(frame), dtype=bool)
    for name in filter(reader.is_column, expressions.variables(tree)):
        present &= ~frames.blanks(reader.series(name))
    result = np.full(len(frame), np.nan)
    if present.any():
        # Blank rows stay out: a comparison would turn them into 0, and scale() would spread them.
        reader = FrameEvaluator(frame if present.all() else frame.loc[present], context, Memory())
        values = np.asarray(reader.evaluate(left, tree, numeric=True))
        if values.ndim != 1 or values.dtype.kind not in "fiub":
            raise ValueError(f"The formula's left side, {left!r}, must give one number per row.")
        reader.check_finite(left, tree, values)
        result[present] = values
        screening.refuse_extremes(frame, result, left)
    return result


def outcome_columns(left: str, frame: pd.DataFrame) -> list[str]:
    """Return the names of the columns that a formula's left side reads."""
    if _is_plain(left, frame):
        return [left]
    return expressions.variables(expressions.read_tree(_unbraced(left)))


def _is_plain(left: str, frame: pd.DataFrame) -> bool:
    is_column = column_key(frame, left) in frame.columns
    return is_column or not any(symbol in left for symbol in "()+-*/<>={`")


def _unbraced(left: str) -> str:
    return left[1:-1] if left[0] + left[-1] == "{}" else left


def build_design(
    right: str,
    frame: pd.DataFrame,
    *,
    latents: Iterable[str] = (),
    context: Context = None,
    check_rank: bool = True,
) -> Design:
    """Evaluate and check a formula's right side.

    ``latents`` are names that stand for unobserved variables, even where the frame has such a
    column. ``check_rank=False`` admits constant and collinear terms, and more terms than rows.
    """
    design, _ = _build(read_terms(right), frame, tuple(latents), context, Memory(), check_rank)
    return design


def rebuild_design(
    recipe: Mapping[str, Any], frame: pd.DataFrame, *, context: Context = None
) -> np.ndarray:
    """Return the matrix of a `Design` for new rows, with the levels and transforms it had."""
    terms = [tuple(Factor(*factor) for factor in term) for term in recipe["terms"]]
    memory = Memory.from_json(recipe["memory"])
    design, _ = _build(terms, frame, tuple(recipe["latents"]), context, memory, False)
    if list(design.terms) != list(recipe["labels"]):
        raise ValueError(
            f"The new rows give the terms {listing(design.terms)}, but the model has "
            f"{listing(recipe['labels'])}. Pass the same `context` as when it was built."
        )
    return design.matrix


def error_free_part(
    right: str,
    latents: Iterable[str],
    *,
    frame: pd.DataFrame | None = None,
    context: Context = None,
) -> str:
    """Return a right side with an intercept and everything in ``right`` that is not latent.

    Overlaps that the text shows, as in ``poly(x, 2) + skill:x``, are resolved. Given the
    ``frame``, so are those that only the data show, as in ``0 + male + female``.
    """
    terms = error_free_terms(right, tuple(latents))
    while frame is not None:
        ordered = [INTERCEPT, *sorted(terms, key=len)]
        design, owners = _build(ordered, frame, (), context, Memory(), False)
        found = next(dependencies(design.matrix), None)
        if found is None:
            break
        # The narrowest of the terms involved is the one that the others can stand in for.
        involved = [owners[column] for column in (found[0], *reversed(found[1]))]
        terms.remove(min((term for term in involved if term != INTERCEPT), key=owners.count))
    return write_terms(terms)


def _read_context(context: Context) -> Mapping[str, Any]:
    if context is not None and not isinstance(context, Mapping):
        raise TypeError(
            f'`context` must be a dict such as {{"name": function}}, not {type(context).__name__}.'
        )
    return context or {}


def _build(
    terms: list[Term],
    frame: pd.DataFrame,
    latents: tuple[str, ...],
    context: Context,
    memory: Memory,
    check_rank: bool,
) -> tuple[Design, list[Term]]:
    """Return the design, and the term that each of its columns came from."""
    context = _read_context(context)
    reader = FrameEvaluator(frame, context, memory)
    trees = _parse_factors(terms, latents, context)
    free = {factor: tree for factor, tree in trees.items() if not factor.mentions(latents)}
    names = dict.fromkeys(name for tree in free.values() for name in expressions.variables(tree))
    columns = tuple(filter(reader.is_column, names))
    _check_columns(reader, columns, latents)

    values = {factor.expression: np.ones(len(frame)) for factor in trees if factor not in free}
    for factor, tree in free.items():
        values[factor.expression] = reader.factor(factor.expression, tree)
    least_terms = _least_terms(terms, memory)
    if check_rank:
        _refuse_constant_factors(memory)
        _check_size(least_terms, len(frame))
    # The levels show most of the size before a huge matrix is allocated.
    refuse_large_data(len(frame), least_terms)
    labels, matrix, owners = _encode(terms, values, len(frame))
    refuse_large_data(*matrix.shape)
    latent_factors = tuple(
        tuple(factor.expression for factor in term if factor in trees and factor not in free)
        for term in owners
    )
    recipe = {
        "terms": [[list(factor) for factor in term] for term in terms],
        "latents": list(latents),
        "labels": list(labels),
        "memory": memory.to_json(),
    }
    written = {term: "Intercept" if term == INTERCEPT else write_terms([term]) for term in terms}
    formula_terms = tuple(written[term] for term in owners)
    design = Design(labels, matrix, latent_factors, columns, recipe, formula_terms)
    if check_rank:
        _check_rank(design)
    return design, owners


def _parse_factors(
    terms: list[Term], latents: Collection[str], context: Mapping[str, Any]
) -> dict[Factor, ast.expr]:
    trees = {}
    for factor in dict.fromkeys(factor for term in terms for factor in term):
        if factor.method == "lookup":
            trees[factor] = factor.tree()
        elif factor.method != "literal":
            trees[factor] = expressions.parse(factor.expression, context)
            if factor.mentions(latents):
                expressions.check_latent_factor(factor.expression, trees[factor], latents)
    return trees


def _check_columns(reader: FrameEvaluator, columns: Iterable[str], latents: Iterable[str]) -> None:
    frame, missing = reader.frame, []
    for name in columns:
        if column_key(frame, name) not in frame.columns:
            guess = frames.nearest(name, [*frame.columns, *latents])
            if guess in latents:
                raise ValueError(
                    f"The data have no column {show(name)}. Did you mean the latent {show(guess)}?"
                )
        blank = frames.blanks(reader.series(name))
        if count := int(blank.sum()):
            first = show(frame.index[blank.argmax()])
            missing.append(f"{show(name)} in {count:,} row{'s' * (count > 1)} (first: row {first})")
    if missing:
        raise ValueError(
            f"Covariates are missing: {'; '.join(missing)}. No row is dropped silently, so fill "
            "them in, or drop those rows yourself."
        )


def _encode(
    terms: list[Term], values: dict[str, Any], rows: int
) -> tuple[tuple[str, ...], np.ndarray, list[Term]]:
    """Have formulaic code and multiply factors that are already evaluated."""
    if not terms:
        return (), np.empty((rows, 0)), []
    # A "lookup" factor is only ever a key into `values`, whatever its text.
    formula = SimpleFormula(
        [
            formulaic_types.Term(
                formulaic_types.Factor(
                    expression, eval_method="literal" if method == "literal" else "lookup"
                )
                for expression, method in term
            )
            for term in terms
        ],
        _ordering="none",
    )
    try:
        with np.errstate(all="ignore"):
            encoded = formula.get_model_matrix(
                pd.DataFrame(index=range(rows)), context=values, output="numpy", na_action="ignore"
            )
    except (FormulaicError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot code the terms {write_terms(terms)!r}. {error}") from error
    spec: Any = encoded.model_spec
    owners = [term for term, part in zip(terms, spec.structure, strict=True) for _ in part.columns]
    labels = tuple(label for part in spec.structure for label in part.columns)
    matrix = np.ascontiguousarray(encoded.__wrapped__, dtype=np.float64)
    if not np.isfinite(matrix).all():
        label = labels[np.isfinite(matrix).all(axis=0).argmin()]
        raise ValueError(f"The term {show(label)} overflows. Rescale its columns.")
    sizes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    for label, size in zip(labels, sizes, strict=True):
        # Wider than a column's limits, to leave room for powers and interactions.
        if size and not screening.SMALLEST**3 < size < screening.LARGEST**3:
            raise ValueError(f"The term {show(label)} reaches {size:g}. Rescale its columns.")
    if len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"Two terms are both labelled {show(label)}. Rename that column.")
    return labels, matrix, owners


def _refuse_constant_factors(memory: Memory) -> None:
    for expression, levels in memory.levels.items():
        if len(levels) == 1:
            raise ValueError(
                f"The term {show(expression)} is constant: every row has {show(levels[0])}. "
                "Remove it from the formula."
            )


def _least_terms(terms: list[Term], memory: Memory) -> int:
    contrasts = {expression: len(levels) - 1 for expression, levels in memory.levels.items()}
    return sum(math.prod(contrasts.get(f.expression, 1) for f in term) for term in terms)


def _check_size(terms: int, rows: int) -> None:
    if terms > rows:
        raise ValueError(
            f"The formula has more terms (at least {terms:,}) than the data have rows ({rows:,}). "
            "Remove terms, or merge the levels of a categorical one."
        )


def _check_rank(design: Design) -> None:
    _check_size(len(design.terms), len(design.matrix))
    blocks: dict[frozenset[str], list[int]] = {}
    for position, factors in enumerate(design.latent_factors):
        blocks.setdefault(frozenset(factors), []).append(position)
    for positions in blocks.values():
        matrix = design.matrix.take(positions, axis=1)
        labels = [design.terms[position] for position in positions]
        for column, others in dependencies(matrix):
            names = [labels[other] for other in others]
            if names in ([], ["Intercept"]):
                raise ValueError(
                    f"The term {show(labels[column])} is constant: every row has "
                    f"{matrix[0, column]:g}. Remove it from the formula, or merge levels if it is "
                    "an empty cell."
                )
            raise ValueError(
                f"The terms {listing([labels[column], *names])} are collinear: the first is a "
                "linear combination of the rest, so their effects cannot be told apart. Remove "
                "one from the formula."
            )
