"""Check the description of a score, by itself and against the data."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.collinearity import least_squares
from kelley.regression.priors import is_prior


def check_arguments(
    columns: Sequence[Any], reliability: Any, se: Any, within: Any, kind: Any
) -> None:
    given = ["reliability"] * (reliability is not None) + ["se"] * (se is not None)
    if kind is not None:
        if kind not in ("parallel", "congeneric"):
            raise ValueError(f'`kind` must be "parallel" or "congeneric", not {kind!r}.')
        if len(columns) < 2:
            raise ValueError("`kind` describes replicates. List two or more columns.")
        if given:
            raise ValueError(
                f"Replicates estimate their own error. Drop `{given[0]}`, or pass one column."
            )
    elif len(given) != 1 or not columns:
        raise ValueError(
            "A single score needs either `reliability=` or `se=`, and not both. Or list "
            "replicate columns, whose error is estimated."
        )
    if within is not None and reliability is None:
        raise ValueError("`within` says what `reliability` refers to. Give that, or drop it.")
    if not (
        reliability is None
        or is_prior(reliability)
        or (_is_number(reliability) and 0 < reliability <= 1)
    ):
        raise ValueError(
            f"`reliability` must be above 0 and at most 1, such as 0.8, or a prior, not "
            f"{reliability!r}."
        )
    if not (se is None or isinstance(se, str) or (_is_number(se) and 0 <= se < np.inf)):
        raise ValueError(
            f"`se` must be a finite number, zero or more, or a column's name, not {se!r}."
        )


def refuse_large_error(
    column: Any,
    scores: np.ndarray,
    covariates: np.ndarray,
    others: Mapping[str, np.ndarray],
    reliability: Any,
    groups: np.ndarray | None,
    errors: np.ndarray | None,
) -> None:
    """Refuse a stated error that is larger than all that the other columns leave unexplained."""
    table = np.column_stack([scores, covariates, *others.values()])
    rows = ~np.isnan(table).any(axis=1)
    scores, predictors = table[rows, 0], table[rows, 1:]
    spare = len(scores) - predictors.shape[1]
    if spare < 10 or np.ptp(scores) == 0:
        return
    residual = np.mean(least_squares(predictors, scores)[1] ** 2)
    name, explained_by = frames.show(column), ", ".join(["the covariates", *others])
    if _is_number(reliability):
        centres = 0 if groups is None else pd.Series(scores).groupby(groups[rows]).transform("mean")
        variance = np.var(scores - centres)
        if (1 - reliability) * variance > residual * (len(scores) - 1) / spare:
            least = np.ceil(100 * (1 - residual / variance) - 1e-6) / 100
            raise ValueError(
                f"The inputs conflict: `reliability` is {reliability:g} for {name}, but more of "
                f"its variance than that is explained ({explained_by}). The smallest feasible "
                f"reliability is {least:.2f}. Check the figure, and which "
                "variance it refers to (`within=`)."
            )
    # True scores that do not vary are possible, but leave a slope on them undetermined.
    least = 0.0 if errors is None or "the outcome" not in others else errors[rows].min()
    if least**2 > residual * len(scores) / spare:
        raise ValueError(
            f"The inputs conflict: `se` is at least {least:g} for {name}, but only an SD of "
            f"{residual**0.5:.3g} is left unexplained ({explained_by}). That is the largest "
            "feasible SE. Check its units."
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
