"""The columns that the outcome is regressed on: which are independent, and can be estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import expressions, formulas, frames, screening
from kelley.data.collinearity import dependencies
from kelley.data.frames import blanks, column_key, listing, show
from kelley.data.terms import read_terms
from kelley.selection.applicants import whiten

MOST_PREDICTORS = 50
# Simply removing such a term would leave any selection on it uncorrected.
_IF_CONSTANT = (
    "Remove it from the formula if that holds for the rejected too. If it records a cutoff, put "
    "the score behind it in its place. Otherwise, leave out the applicants who are unlike any of "
    "the selected, and report the validity among the rest."
)


@dataclass(frozen=True)
class Columns:
    """The formula's terms, then the selection score if they do not determine it."""

    terms: tuple[str, ...]
    labels: list[str]
    matrix: np.ndarray
    kept: list[int]
    """The intercept, and the columns that determine all the others."""
    entangled: list[int]
    """Columns that the others determine, such as a composite and each of its parts."""
    selector: np.ndarray | None

    @classmethod
    def read(
        cls, design: formulas.Design, frame: pd.DataFrame, selected_on: Any, seen: np.ndarray
    ) -> Columns:
        terms, labels, matrix = design.terms, list(design.terms), design.matrix
        if terms[:1] != ("Intercept",) or len(terms) < 2:
            raise ValueError(
                "The formula needs an intercept and at least one predictor, as in 'gpa ~ test'."
            )
        if len(terms) - 1 > MOST_PREDICTORS:
            raise ValueError(
                f"The formula has {len(terms) - 1:,} predictors, over the limit of "
                f"{MOST_PREDICTORS}. Remove some of {listing(design.columns)}, or merge "
                "the levels of a categorical one. If selection used those, name its score in "
                "`selected_on`."
            )
        kept, entangled = _find_basis(matrix, labels, str(selected_on))
        selector = None if selected_on is None else screening.measurements(frame, selected_on)
        if selector is not None:
            if np.ptp(selector[seen]) == 0:
                raise ValueError(
                    f"`selected_on` column {show(selected_on)} is constant among the "
                    "selected. Name the score that selection used, not the decision."
                )
            whitened, centred = whiten(matrix[:, kept]), selector - selector.mean()
            left = centred - whitened @ (centred @ whitened) / len(matrix)
            # Single precision leaves less than this of an exact composite.
            if left.std() > 1e-5 * centred.std():
                kept, labels = [*kept, len(terms)], [*labels, str(selected_on)]
                matrix = np.column_stack([matrix, selector])
        if seen.sum() < len(kept) + 2:
            raise ValueError(
                f"{seen.sum()} rows with an outcome are too few for {len(kept)} coefficients. At "
                f"least {len(kept) + 2} are needed."
            )
        _refuse_unidentified(matrix[np.ix_(seen, kept)], [labels[at] for at in kept])
        return cls(terms, labels, matrix, kept, entangled, selector)

    @property
    def kept_labels(self) -> list[str]:
        return [self.labels[at] for at in self.kept]

    @property
    def kept_terms(self) -> list[int]:
        return [at for at in self.kept if at < len(self.terms)]


def _find_basis(matrix: np.ndarray, labels: list[str], last: str) -> tuple[list[int], list[int]]:
    """Where there is a choice, the column labelled `last` is the one left out."""
    order = sorted(range(len(labels)), key=lambda at: labels[at] == last)
    redundant, entangled = set(), set()
    for column, others in dependencies(matrix[:, order]):
        if others in ([], [0]):
            raise ValueError(
                f"The term {show(labels[order[column]])} is constant: every row has "
                f"{matrix[0, order[column]]:g}. {_IF_CONSTANT}"
            )
        redundant.add(order[column])
        entangled |= {order[at] for at in (column, *others) if at}
    return [at for at in range(len(labels)) if at not in redundant], sorted(entangled)


def refuse_blank_predictors(
    right: str, selected_on: str | None, frame: pd.DataFrame, seen: np.ndarray
) -> None:
    """The usual remedy, dropping the rows, would here undo the correction without a sign."""
    factors = dict.fromkeys(factor for term in read_terms(right) for factor in term)
    trees = [factor.tree() for factor in factors if factor.method != "literal"]
    names = [name for tree in trees for name in expressions.variables(tree)]
    for name in dict.fromkeys(names if selected_on is None else [*names, str(selected_on)]):
        if (key := column_key(frame, name)) not in frame.columns:
            continue
        if (blank := blanks(frames.column(frame, key)) & ~seen).any():
            raise ValueError(
                f"The predictor {show(name)} is missing for {blank.sum():,} of those not selected "
                f"(first: row {show(frame.index[blank.argmax()])}), but every applicant needs "
                "every predictor. Fill in the real values, since an average in their place would "
                "undo the correction. Or drop those rows and report the result as the validity "
                "among the applicants who remain. If they were rejected at an earlier stage, it "
                "is not corrected for that stage."
            )


def _refuse_unidentified(selected: np.ndarray, labels: Sequence[str]) -> None:
    """The selected must vary in every direction in which the applicants do."""
    for column, others in dependencies(selected):
        names = [labels[column], *(labels[at] for at in others if at)]
        problem = "is constant" if len(names) == 1 else "are collinear"
        raise ValueError(
            f"Among the selected, {listing(names)} {problem}, so nothing shows how the outcome "
            f"depends on it. {_IF_CONSTANT}"
        )
