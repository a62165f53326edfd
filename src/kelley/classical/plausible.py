"""Regressions on an agency's plausible values, pooled by Rubin's rules."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kelley.classical.arguments import one_of
from kelley.classical.estimates import wald_rows
from kelley.classical.glm import LINEAR, LOGISTIC, POISSON, Glm, regress
from kelley.classical.pooling import rubin
from kelley.data import formulas, frames, screening
from kelley.data.row_order import digests
from kelley.data.survey import Survey, check_survey
from kelley.data.survey_variance import SurveyDesign

_FAMILIES = {"gaussian": LINEAR, "bernoulli": LOGISTIC, "poisson": POISSON}
_AS_OUTCOME = (
    "The plausible values were drawn given every term of the formula. A term that the agency's "
    "conditioning model left out is biased towards zero."
)
_AS_PREDICTOR = (
    "The plausible values were drawn given the outcome and every other term of the formula. If the "
    "agency's conditioning model left the outcome out, their slope is biased towards zero and the "
    "other terms absorb the rest; `mese` on the item responses avoids this."
)


class _Estimates(NamedTuple):
    quantities: list[str]
    values: np.ndarray
    errors: np.ndarray
    df: np.ndarray
    problems: list[str]


def pool_plausible_values(
    formula: str,
    data: Any,
    *,
    latent: Mapping[str, Iterable[Any]],
    family: str = "gaussian",
    reference: str | None = None,
    survey: Survey | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Run a regression once for each plausible value, and pool the results.

    Parameters
    ----------
    formula
        With a latent's name on either side, under any transform.
    data
        A pandas or polars frame. Rows with a blank outcome are left out, with a warning.
    latent
        Each latent's columns of plausible values. Several latents are paired by position.
    family
        `"gaussian"`, `"bernoulli"` (logit link) or `"poisson"` (log link).
    reference
        A boolean column marking the people whose SD `effect_per_sd` uses. By default, everyone.
    survey
        The design, for weighted estimates and design-based errors.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    DataFrame
        In the columns of `compare_estimators`. The estimator `pooled` is the answer; `mean` and
        `median` are the biased shortcuts that average each person's values first.
        `attrs["assumes"]` says what the agency must have conditioned on, and `attrs["df"]` has
        each pooled quantity's degrees of freedom (Barnard and Rubin's).

    Examples
    --------
    >>> import pandas as pd, kelley as kl
    >>> pupils = pd.DataFrame({"pv1": [480, 520, 500, 540], "pv2": [490, 510, 520, 560]})
    >>> table = kl.pool_plausible_values("math ~ 1", pupils, latent={"math": ["pv1", "pv2"]})
    >>> table.loc[0, ["estimator", "estimate"]].tolist()
    ['pooled', np.float64(515.0)]
    """
    one_of("family", family, tuple(_FAMILIES))
    check_survey(survey)
    left, right = formulas.split_formula(formula)
    formulas.warn_of_unused_context(context, formula)
    frame = frames.read_frame(data, trust=trust)
    values = _read_values(frame, latent)
    design = None if survey is None else survey.matched(frame.index, digests=digests(frame))
    shares = np.ones(len(frame)) if design is None else design.weights
    if reference is not None:
        shares = shares * frames.flags(frame, reference)
        if np.count_nonzero(shares) < 2:
            raise ValueError(
                f"`reference` column {reference!r} is true in fewer than two rows that have any "
                "weight. Mark the group."
            )
    analysis = _Analysis(
        frame, left, right, _FAMILIES[family], design, shares, reference is not None, context
    )

    count = len(next(iter(values.values())))
    fits = [analysis.run({name: x[at] for name, x in values.items()}) for at in range(count)]
    quantities = fits[0].quantities
    if any(fit.quantities != quantities for fit in fits):
        raise ValueError(
            "The formula gives different terms for different plausible values. Use the same cut "
            "points for all of them, with people in every category."
        )
    df = np.mean([x.df for x in fits], axis=0)
    pooled = rubin([x.values for x in fits], [x.errors for x in fits], complete_df=df)
    tables = [wald_rows("pooled", quantities, pooled.estimate, pooled.se, pooled.df)]
    for estimator, average in (("mean", np.mean), ("median", np.median)):
        fit = analysis.run({name: average(x, axis=0) for name, x in values.items()})
        tables.append(wald_rows(estimator, fit.quantities, fit.values, fit.errors, fit.df))
    for problem in dict.fromkeys(problem for fit in fits for problem in fit.problems):
        warnings.warn(problem, stacklevel=2)

    table = pd.concat(tables, ignore_index=True)
    is_outcome = values.keys() <= set(formulas.outcome_columns(left, frame))
    table.attrs["assumes"] = _AS_OUTCOME if is_outcome else _AS_PREDICTOR
    table.attrs["df"] = dict(zip(quantities, np.ravel(pooled.df).tolist(), strict=True))
    return table


@dataclass(frozen=True)
class _Analysis:
    frame: pd.DataFrame
    left: str
    right: str
    glm: Glm
    survey: SurveyDesign | None
    shares: np.ndarray
    """Each row's weight in the reference group."""
    has_reference: bool
    context: Mapping[str, Any] | None

    def run(self, scores: Mapping[str, np.ndarray]) -> _Estimates:
        """The regression with one score in place of each latent."""
        frame = _with(self.frame, scores)
        outcome = formulas.outcome(self.left, frame, context=self.context)
        self.glm.check(outcome, frame, self.left)
        design = formulas.build_design(self.right, frame, context=self.context)
        used = {*design.columns, *formulas.outcome_columns(self.left, frame)}
        if self.has_reference and not scores.keys() & set(design.columns):
            raise ValueError(
                "`reference` only sets the SD in `effect_per_sd`, which needs a latent among the "
                "predictors. Leave it out. To study a subgroup, give other rows a weight of 0."
            )
        if unused := [name for name in scores if name not in used]:
            raise ValueError(
                f"The formula does not use the latent {frames.listing(unused)}. Write that name in "
                "place of its columns, or drop it from `latent`."
            )
        result = regress(outcome, design.matrix, self.glm, survey=self.survey)
        if (lost := np.isnan(result.coefficients)).any():
            raise ValueError(
                f"{frames.listing(np.array(design.terms)[lost])} cannot be estimated from the rows "
                "that have an outcome and a weight. Drop it from the formula."
            )
        problems = []
        if blank := int(np.isnan(outcome).sum()):
            problems.append(f"The outcome is blank in {blank:,} of the rows, which are left out.")
        if result.separated:
            problems.append(
                "Perfect separation: some terms predict the outcome without error, so their "
                "estimates mean nothing. Drop or merge those with huge standard errors."
            )
        if alone := frames.listing(design.terms[at] for at in result.unseen):
            problems.append(
                f"A single cluster determines {alone}, so the standard error is too small. Do not "
                "report it, or merge that group with another."
            )

        contrasts = dict(zip(design.terms, np.eye(len(design.terms)), strict=True))
        for name in (name for name in scores if name in design.columns):
            try:
                contrasts[f"effect_per_sd[{name}]"] = self._change(design, frame, name)
            except ValueError:
                problems.append(
                    f"`effect_per_sd[{name}]` is left out: the formula has no value half an SD "
                    "beyond some of the plausible values."
                )
        matrix = np.array(list(contrasts.values()))
        return _Estimates(list(contrasts), *result.contrasts(matrix), problems)

    def _change(self, design: formulas.Design, frame: pd.DataFrame, name: str) -> np.ndarray:
        """How each term moves, on average, as a latent rises by one SD about each person's."""
        score = frame[name].to_numpy()
        sd = np.sqrt(np.cov(score, aweights=self.shares))
        low, high = (
            formulas.rebuild_design(
                design.recipe, _with(frame, {name: score + side * sd}), context=self.context
            )
            for side in (-0.5, 0.5)
        )
        return np.average(high - low, axis=0, weights=self.shares)


def _with(frame: pd.DataFrame, columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    # `assign` would warn of fragmentation in the very wide frames that agencies publish.
    kept = frame.drop(columns=list(columns), errors="ignore")
    joined = pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)
    # The values were screened under their own columns' names.
    trusted = [name for name in (*frames.trusted(frame), *columns) if name in map(str, joined)]
    return frames.read_frame(joined, keep_empty=True, trust=trusted)


def _read_values(frame: pd.DataFrame, latent: Any) -> dict[str, np.ndarray]:
    """Each latent's values, by draw and row."""
    example = 'such as `latent={"math": ["pv1", "pv2", "pv3", "pv4", "pv5"]}`'
    if not isinstance(latent, Mapping) or not latent:
        raise TypeError(f"`latent` must be a dict from name to columns, {example}.")
    values, seen = {}, list[Any]()
    for name, given in latent.items():
        columns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if len(columns) < 2:
            raise ValueError(f"`latent[{name!r}]` must list two or more columns, {example}.")
        values[name] = np.array([screening.measurements(frame, column) for column in columns])
        seen += columns
    if repeated := [column for column in dict.fromkeys(seen) if seen.count(column) > 1]:
        raise ValueError(f"`latent` lists {frames.listing(repeated)} twice. List each column once.")
    if len({len(x) for x in values.values()}) > 1:
        counts = {name: len(x) for name, x in values.items()}
        raise ValueError(f"Every latent needs as many plausible values, but they have {counts}.")
    return values
