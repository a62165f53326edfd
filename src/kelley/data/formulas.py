"""Turn formulas into checked outcomes and designs. formulaic codes and multiplies the factors."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import types as parsed

from kelley.data import expressions, frames, screening
from kelley.data.collinearity import dependencies
from kelley.data.expressions import evaluate_latent as evaluate_latent
from kelley.data.factors import FrameEvaluator
from kelley.data.frames import column_key, listing, show
from kelley.data.limits import refuse_large_data
from kelley.data.terms import INTERCEPT, Factor, Term, read_terms, write_term
from kelley.data.terms import split_formula as split_formula
from kelley.data.text_columns import warn

type Context = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Design:
    """A formula's right side, evaluated on a frame."""

    terms: tuple[str, ...]  # Each column's label.
    matrix: np.ndarray  # A latent's column holds the product of its error-free factors.
    latent_factors: tuple[tuple[str, ...], ...]  # Each column's factors that mention a latent.
    columns: tuple[str, ...]  # The frame's columns that were read.
    recipe: dict[str, Any]  # JSON values for `rebuild_design`.
    formula_terms: tuple[str, ...]  # Each column's term in the formula, such as C(school).

    def blocks(self) -> dict[str, np.ndarray]:
        """The columns of each term in the formula."""
        terms = np.array(self.formula_terms)
        return {term: np.flatnonzero(terms == term) for term in dict.fromkeys(self.formula_terms)}


def outcome(
    left: str, frame: pd.DataFrame, *, context: Context = None, new_rows: bool = False
) -> np.ndarray:
    """Return a left side, NaN where a column is blank. ``new_rows`` refuses the likes of scale."""
    factor = _left_factor(left, frame)
    if factor.method == "lookup":
        return screening.measurements(frame, column_key(frame, left), allow_missing=True)
    reader = FrameEvaluator(frame, context, {} if new_rows else None)
    reader.check_names(factor)
    present, result = np.ones(len(frame), dtype=bool), np.full(len(frame), np.nan)
    for name in reader.columns(factor.tree()):
        present &= ~frames.blanks(reader.series(name))
    if present.any():
        # Blank rows stay out: a comparison would turn them into 0, and scale() would spread them.
        reader.frame = frame.loc[present]
        values = np.asarray(reader.evaluate(factor, numeric=True))
        if values.ndim != 1 or values.dtype.kind != "f" or reader.levels:
            raise ValueError(f"The formula's left side, {left!r}, must give one number per row.")
        result[present] = values
        screening.refuse_extremes(frame, result, left)
    return result


def outcome_columns(left: str, frame: pd.DataFrame) -> list[str]:
    """Return the names of the columns that a formula's left side reads."""
    return expressions.variables(_left_factor(left, frame).tree())


def _left_factor(left: str, frame: pd.DataFrame) -> Factor:
    if column_key(frame, left) in frame.columns or set(left).isdisjoint("()+-*/<>={`"):
        return Factor(left, "lookup")
    return Factor(left[1:-1] if left[0] + left[-1] == "{}" else left, "python")


def build_design(
    right: str,
    frame: pd.DataFrame,
    *,
    latents: Iterable[str] = (),
    context: Context = None,
    check_rank: bool = True,
) -> Design:
    """Evaluate a right side. ``check_rank=False`` admits constant and collinear terms."""
    return _build(read_terms(right), FrameEvaluator(frame, context), list(latents), check_rank)


def rebuild_design(recipe: Any, frame: pd.DataFrame, *, context: Context = None) -> np.ndarray:
    """Return the matrix of a `Design` for new rows, with the levels and transforms it had."""
    terms = [tuple(Factor(*factor) for factor in term) for term in recipe["terms"]]
    design = _build(terms, FrameEvaluator(frame, context, recipe["memory"]), recipe["latents"])
    if list(design.terms) != list(recipe["labels"]):
        raise ValueError(f"The model has no terms {listing(design.terms)}. Pass its own `context`.")
    return design.matrix


def error_free_part(
    right: str, latents: Iterable[str], *, frame: pd.DataFrame, context: Context = None
) -> str:
    """Return a right side with an intercept and all in ``right`` that is not latent, once each."""
    latents, terms = list(latents), dict[frozenset[Factor], Term]()
    for term in sorted(read_terms(right), key=lambda term: any(f.mentions(latents) for f in term)):
        if free := tuple(f for f in term if f.method != "literal" and not f.mentions(latents)):
            terms.setdefault(frozenset(free), free)
    kept = {write_term(term): term for term in terms.values()}
    while True:
        ordered = [INTERCEPT, *sorted(kept.values(), key=len)]
        design = _build(ordered, FrameEvaluator(frame, context), [])
        if (found := next(dependencies(design.matrix), None)) is None:
            return " + ".join(kept) or "1"
        # The narrowest of the terms involved is the one that the others can stand in for.
        involved = [design.formula_terms[at] for at in (found[0], *reversed(found[1])) if at]
        del kept[min(involved, key=design.formula_terms.count)]


def warn_of_unused_context(context: Context, *formulas: str | None) -> None:
    """Name the entries of ``context`` that none of a model's formulas mentions."""
    text = " ".join(x for x in formulas if isinstance(x, str))
    if unused := [
        x for x in context or () if not re.search(rf"(?<![\w.]){re.escape(x)}(?!\w)", text)
    ]:
        warn(f"The formula does not use {listing(unused)} from `context`. Use or remove it.")


def _build(
    terms: list[Term], reader: FrameEvaluator, latents: list[str], check_rank: bool = False
) -> Design:
    factors = list(dict.fromkeys(f for term in terms for f in term if f.method != "literal"))
    for factor in factors:
        reader.check_names(factor)
    latent = [factor for factor in factors if factor.mentions(latents)]
    free = [factor for factor in factors if factor not in latent]
    columns = tuple(dict.fromkeys(name for f in free for name in reader.columns(f.tree())))
    _check_columns(reader, columns, latents)
    rows = len(reader.frame)
    values = {factor.expression: _placeholder(factor, latents, reader) for factor in latent}
    values |= {factor.expression: reader.evaluate(factor) for factor in free}

    # The levels show most of the size before a huge matrix is allocated.
    widths = {text: len(levels) - 1 for text, levels in reader.levels.items()}
    least = sum(math.prod(widths.get(f.expression, 1) for f in term) for term in terms)
    if check_rank and 0 in widths.values():
        raise ValueError(
            f"The term {show(min(widths, key=widths.__getitem__))} is constant. Remove it."
        )
    _check_size(rows, least, check_rank)
    labels, matrix, owners = _encode(terms, values, rows)
    _check_size(rows, len(labels), check_rank)

    saved = [[list(factor) for factor in term] for term in terms]
    recipe = {"terms": saved, "latents": latents, "labels": list(labels), "memory": reader.memory()}
    latent_factors = tuple(tuple(f.expression for f in term if f in latent) for term in owners)
    written = tuple("Intercept" if term == INTERCEPT else write_term(term) for term in owners)
    design = Design(labels, matrix, latent_factors, columns, recipe, written)
    if check_rank:
        _check_rank(design)
    return design


def _placeholder(factor: Factor, latents: list[str], reader: FrameEvaluator) -> np.ndarray:
    """Return ones in place of a factor, which must be an elementwise function of latents alone."""
    text, names = factor.expression, expressions.variables(factor.tree())
    latent = next(name for name in names if name in latents)
    if other := next((name for name in names if name not in latents), None):
        raise ValueError(
            f"{text!r} mixes the latent {latent!r} with {other!r}. Write a product as "
            f"{latent}:{other}, a sum as two terms, and a constant as a number."
        )
    if own := [name for name in expressions.functions(factor.tree()) if name in reader.context]:
        raise ValueError(f"`context`'s {listing(own)} cannot take a latent. Write it out in I().")
    try:
        with np.errstate(all="ignore"):
            evaluate_latent(text, dict.fromkeys(latents, np.ones(2)), np)
    except (ValueError, TypeError) as error:
        hint = f"A latent takes arithmetic and NumPy's functions, as in {latent} + I({latent}**2)."
        raise ValueError(f"Cannot evaluate {text!r}. {error} {hint}") from error
    return np.ones(len(reader.frame))


def _check_columns(reader: FrameEvaluator, columns: Collection[str], latents: list[str]) -> None:
    frame = reader.frame
    for name in columns:
        is_absent = column_key(frame, name) not in frame.columns
        if is_absent and (guess := frames.nearest(name, [*frame.columns, *latents])) in latents:
            raise ValueError(f"There is no column {name!r}. Did you mean the latent {guess!r}?")
    refuse_missing(frame, columns, "Fill in or drop the rows")


def refuse_missing(frame: pd.DataFrame, columns: Iterable[str], remedy: str) -> None:
    """Raise a ValueError that counts each of these covariates' blanks, if they have any."""
    missing = []
    for name in columns:
        if len(rows := frame.index[frames.blanks(frames.column(frame, column_key(frame, name)))]):
            count = f"{len(rows):,} row{'s' * (len(rows) > 1)}"
            missing.append(f"{show(name)} in {count} (first: row {show(rows[0])})")
    if missing:
        raise ValueError(f"Covariates are missing: {'; '.join(missing)}. {remedy}.")


def _encode(terms: list[Term], values: Any, rows: int) -> tuple[Any, np.ndarray, list[Term]]:
    """Return the labels, the matrix, and the term that each column came from."""
    if not terms:
        return (), np.empty((rows, 0)), []

    def inert(factor: Factor) -> parsed.Factor:
        # A "lookup" factor is only ever a key into `values`, whatever its text.
        method = "literal" if factor.method == "literal" else "lookup"
        return parsed.Factor(factor.expression, eval_method=method)

    formula = SimpleFormula([parsed.Term(map(inert, term)) for term in terms], _ordering="none")
    empty = pd.DataFrame(index=range(rows))
    try:
        with np.errstate(all="ignore"):
            coded: Any = formula.get_model_matrix(empty, values, output="numpy", na_action="ignore")
    except (FormulaicError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot code {listing(map(write_term, terms))}. {error}") from error
    parts = coded.model_spec.structure
    owners = [term for term, part in zip(terms, parts, strict=True) for _ in part.columns]
    labels = tuple(label for part in parts for label in part.columns)
    matrix = np.ascontiguousarray(coded.__wrapped__, dtype=np.float64)
    for label, size in zip(labels, np.maximum(matrix.max(0), -matrix.min(0)), strict=True):
        # Wider than a column's limits, to leave room for powers and interactions.
        if size and not screening.SMALLEST**3 < size < screening.LARGEST**3:
            raise ValueError(f"The term {show(label)} reaches {size:g}. Rescale its columns.")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"Two terms are both labelled {show(repeated[0])}. Rename that column.")
    return labels, matrix, owners


def _check_size(rows: int, terms: int, check_rank: bool) -> None:
    if check_rank and terms > rows:
        raise ValueError(
            f"There are more terms ({terms:,}) than rows ({rows:,}). Use fewer levels."
        )
    refuse_large_data(rows, terms)


def _check_rank(design: Design) -> None:
    blocks = [frozenset(factors) for factors in design.latent_factors]
    for block in dict.fromkeys(blocks):
        positions = [at for at, own in enumerate(blocks) if own == block]
        for column, others in dependencies(design.matrix.take(positions, axis=1)):
            label, *names = (design.terms[positions[at]] for at in (column, *others))
            if names in ([], ["Intercept"]):
                raise ValueError(
                    f"The term {show(label)} is constant. Remove it from the formula, or merge "
                    "levels if it is an empty cell."
                )
            raise ValueError(
                f"The terms {listing([label, *names])} are collinear, so their effects cannot be "
                "told apart. Remove one from the formula."
            )
