"""A latent measured by scores with normal error."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import frames, screening
from kelley.data.collinearity import least_squares
from kelley.graph.coordinates import rescaled
from kelley.graph.precomputed import precompute, shared
from kelley.latent.measures import score_checks
from kelley.latent.measures.bounds import Bounds, find_bounds, read_limits, within_limits
from kelley.latent.measures.measure import Indicator, Measure, Parameters
from kelley.latent.measures.population import Population
from kelley.regression.priors import Prior, Priors, from_prior

_SE_BINS = 256


class Score(Measure):
    """One score with a known reliability or standard error, or several replicate scores.

    Parameters
    ----------
    column
        The score's column, or a list of replicates, whose error is then estimated.
    reliability
        A number in (0, 1], or a prior `(name, dims=...) -> tensor`. It refers to the variance of
        the whole sample, which the model estimates.
    se
        The standard error of measurement: a number, or a column with one for each row. Zero marks
        an exact value, and infinity a score that says nothing.
    within
        A column of groups. `reliability` then refers to the pooled variance within them.
    kind
        For replicates: `"parallel"` (the default) share one scale and error SD, and each after the
        first has its own `score_intercept`. `"congeneric"` also have their own `loading` and error
        SD.
    bounds
        The floor and ceiling, such as `(0, 100)` or `(None, 100)`. A score at one is censored: it
        says only that the value lies there or beyond. `"auto"` finds a bound where the highest or
        lowest value adjoins the rest and holds clearly too many rows. None takes every score as it
        stands.

    Notes
    -----
    Adds the variable `error_sd`. Where `se` is a column, it is the one SD that would give the
    rows' average reliability.

    Examples
    --------
    >>> import kelley as kl
    >>> one = kl.Score("aptitude", reliability=0.8)
    >>> two = kl.Score(["form_a", "form_b"], kind="parallel")
    """

    sets_scale = sets_location = is_normal = True
    _means: np.ndarray
    _sds: np.ndarray

    def __init__(
        self,
        column: Any,
        reliability: float | Prior | None = None,
        se: Any = None,
        *,
        within: Any = None,
        kind: str | None = None,
        bounds: Any = "auto",
    ) -> None:
        is_list = isinstance(column, Sequence | pd.Index | np.ndarray) and not isinstance(
            column, str
        )
        self.columns = list(column) if is_list else [column]
        self.reliability, self.se, self.within = reliability, se, within
        self.kind = kind or ("parallel" if len(self.columns) > 1 else None)
        self.bounds, self._limits = bounds, read_limits(bounds)
        score_checks.check_arguments(self.columns, reliability, se, within, self.kind)

    @property
    def has_row_errors(self) -> bool:
        return isinstance(self.se, str)

    def bind(self, frame: pd.DataFrame) -> tuple[Score, np.ndarray]:
        bound, values = copy.copy(self), self.read(frame)
        for name, column in zip(self.columns, values.T, strict=True):
            distinct = len(pd.unique(column[~np.isnan(column)]))
            if distinct < (1 if self.se is not None else 2):
                problem = "is constant" if distinct else "has no value with a finite SE"
                raise ValueError(f"The score {frames.show(name)} {problem}. Check the column.")
        if self.bounds is not None:
            found = [find_bounds(column, self._limits) for column in values.T]
            bound.column_bounds = found if any(found) else ()
        bound._means, bound._sds = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        if self.se is not None:
            errors = self.errors(frame)[~np.isnan(values[:, 0])]
            bound._sds = np.maximum(bound._sds, np.median(errors))
        bound.origin, bound.unit = float(bound._means[0]), float(bound._sds[0]) or 1.0
        if self.kind == "parallel" and not np.any(np.diff(np.sort(values), axis=1) > 0):
            raise ValueError(
                f"Nobody has two different values among {frames.listing(self.columns)}, so their "
                "error cannot be estimated. Pass one column with `reliability=` or `se=`."
            )
        return bound, values

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        values = super().read(frame)
        if self._limits is not None:
            for at, name in enumerate(self.columns):
                values[:, at] = within_limits(frame, name, values[:, at], self._limits)
        if self.se is not None:
            values[np.isinf(self.errors(frame))] = np.nan
        return values

    def errors(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's known standard error, infinite where it has no score."""
        if not self.has_row_errors:
            return np.full(len(frame), float(self.se))
        errors = frames.numbers(frame, self.se, allow_missing=True, allow_infinite=True)
        screening.refuse_extremes(frame, errors, self.se)
        is_blank = frames.blanks(frames.column(frame, self.columns[0]))
        problem = "`se` must be zero or more wherever there is a score"
        frames.refuse_rows(frame, ~is_blank & ~(errors >= 0), self.se, errors, problem)
        return np.where(is_blank, np.inf, errors)

    def row_data(self, frame: pd.DataFrame, *, is_drawn: bool = False) -> dict[str, np.ndarray]:
        if not self.has_row_errors:
            return {}
        if is_drawn:
            errors = frames.numbers(frame, self.se, allow_missing=True, allow_infinite=True)
            problem = "a new row needs the finite `se` that its next score would have"
            frames.refuse_rows(frame, ~np.isfinite(errors) | (errors < 0), self.se, errors, problem)
        else:
            errors = self.errors(frame) if self.columns[0] in frame else np.zeros(len(frame))
        return {"se": np.where(np.isfinite(errors), errors, 0.0)}

    def has_exact_values(self, frame: pd.DataFrame) -> bool:
        return self.reliability == 1 or (self.se is not None and not self.errors(frame).all())

    def frame_columns(self) -> list[Any]:
        return [*self.columns, *[self.se] * self.has_row_errors]

    def groupings(self) -> list[Any]:
        return [] if self.within is None else [self.within]

    def refuse_conflict(
        self,
        frame: pd.DataFrame,
        values: np.ndarray,
        covariates: np.ndarray,
        others: Mapping[str, np.ndarray],
    ) -> None:
        if self.kind == "congeneric" and len(self.columns) + covariates.shape[1] + len(others) < 4:
            raise ValueError(
                "Two congeneric scores alone do not identify the model. Add a third, or use "
                '`kind="parallel"` if they have the same unit.'
            )
        if self.kind is None:
            groups = None if self.within is None else frames.groups(frame, self.within)[0]
            # A floor or ceiling can leave the scores less spread than their error alone.
            errors = None if self.se is None or self.column_bounds else self.errors(frame)
            score_checks.refuse_large_error(
                self.columns[0], values[:, 0], covariates, others, self.reliability, groups, errors
            )

    def add_parameters(self, priors: Priors, population: Population) -> dict[str, TensorVariable]:
        names, is_congeneric = list(map(str, self.columns)), self.kind == "congeneric"

        def error_prior(name: str, dims: Any) -> TensorVariable:
            if self.kind is None:
                return self.stated_error_sd(population, f"{population.name}_stated_reliability")[
                    None
                ]
            return pm.HalfNormal(
                name, shared(1.5 * self._sds[: None if is_congeneric else 1]), dims=dims
            )

        labels = names if is_congeneric else [" & ".join(names)]
        if self.has_row_errors and (priors.has("error_sd") or priors.has(f"error_sd[{labels[0]}]")):
            raise ValueError(
                f"The column {self.se!r} gives the errors. Remove `error_sd` from `priors`."
            )
        made = {
            "error_sd": priors.variable(
                "error_sd", error_prior, labels, dim="score", bounds=(0, np.inf)
            )
        }

        def later(key: str, centre: Any, scale: Any) -> TensorVariable:
            base = pm.Normal.dist(0.0, 2.5, shape=shared(len(names) - 1))
            default = partial(rescaled, base=base, centre=centre, scale=scale)
            return priors.variable(key, default, names[1:], dim="later_score")

        if is_congeneric:
            sds = shared(self._sds[1:])
            made["loading"] = later("loading", 0.0, sds / shared(self.unit))
            centre = shared(self._means[1:]) - made["loading"] * shared(self.origin)
            made["score_intercept"] = later("score_intercept", centre, sds)
        elif self.kind == "parallel" and not priors.removes("score_intercept"):
            made["score_intercept"] = later("score_intercept", 0.0, shared(self.unit / 2.5))
        return made

    def stated_error_sd(self, population: Population, prior_name: str) -> TensorVariable:
        """From `se` or `reliability`. It follows the parameters, and shares their uncertainty."""
        scores, frame = population.values[:, 0], population.frame
        seen = ~np.isnan(scores)
        if self.has_row_errors:
            return _typical_error(self.errors(frame), population)
        if self.se is not None or self.reliability == 1:
            return shared(float(self.se or 0))
        reliability, groups = from_prior(self.reliability, "`reliability`", prior_name, None), None
        if self.within is not None:
            groups, _ = frames.groups(frame, self.within)
            contrast = np.cos(np.arange(groups.max() + 1.0) ** 2)[groups]
            has_effects = (str(self.within),) in [x.columns for x in population.groups.groupings]
            left = least_squares(population.conditioning, contrast)[1]
            if not has_effects and np.mean(left**2) > 1e-12:
                # The model has no means for these groups, so convert to the whole sample's figure.
                column = np.nan_to_num(scores)[:, None]
                within, whole = (
                    population.units.moments(column, seen, by)[1][0, 0] for by in (groups, None)
                )
                reliability, groups = 1 - (1 - reliability) * (within / whole) ** 2, None
        return pt.sqrt((1 - reliability) / reliability * population.variance(seen, groups))

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [] if self.has_row_errors else [parameters["error_sd"] >= 0]

    def indicators(self, parameters: Parameters) -> list[Indicator]:
        error_sds, indicators = parameters["error_sd"], []
        for at, bounds in enumerate(self.column_bounds or [None] * len(self.columns)):
            intercept, loading = (
                parameters[key][at - 1] if at and key in parameters else first
                for key, first in (("score_intercept", 0.0), ("loading", 1.0))
            )
            error_sd = (
                parameters["se"]
                if "se" in parameters
                else error_sds[at * (self.kind == "congeneric")]
            )
            indicators.append(Indicator(intercept, loading, error_sd, bounds))
        return indicators

    def expected(self, latent: np.ndarray, parameters: Parameters) -> np.ndarray:
        columns = [
            (bounds or Bounds()).expected(intercept + loading * latent[..., 0], sd)
            for intercept, loading, sd, bounds in self.indicators(parameters)
        ]
        return np.stack(columns, axis=-1)

    def draw(
        self, rng: np.random.Generator, latent: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        columns = [
            (bounds or Bounds()).recorded(rng.normal(intercept + loading * latent[..., 0], sd))
            for intercept, loading, sd, bounds in self.indicators(parameters)
        ]
        return np.stack(columns, axis=-1)

    def observed_score(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        if self.kind == "parallel":
            values = values - [indicator.intercept for indicator in self.indicators(parameters)]
        return self.raw_score(values)

    def marginal_reliability(self, population: Population, parameters: Parameters) -> Any:
        """Of the best combination of all the columns."""
        indicators = self.indicators(parameters)
        if self.kind == "congeneric":
            error = 1 / sum((x.loading / x.error_sd) ** 2 for x in indicators)
        else:
            error = indicators[0].error_sd ** 2 / len(indicators)
        return population.sd**2 / (population.sd**2 + error)

    def to_record(self) -> dict[str, Any]:
        """What the likelihood and new rows need; the rest is in the fit's variables."""
        se = self.se if self.has_row_errors or self.se is None else float(self.se)
        saved: dict[str, Any] = {
            "columns": list(map(str, self.columns)),
            "kind": self.kind,
            "se": se,
        }
        saved |= {"limits": self._limits, "bounds": self.column_bounds}
        return {"score": saved} if type(self) is Score else super().to_record()

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Score:
        score = cls.__new__(cls)
        score.columns, score.kind, score.se = saved["columns"], saved["kind"], saved["se"]
        score._limits = saved.get("limits")
        score.column_bounds = [bounds and Bounds(*bounds) for bounds in saved.get("bounds", ())]
        return score


def _typical_error(errors: np.ndarray, population: Population) -> TensorVariable:
    """The SD whose reliability is the rows' average. One huge SE would swing a mean square."""
    rows = np.flatnonzero(np.isfinite(errors))
    bins = np.array_split(rows[np.argsort(errors[rows])], min(_SE_BINS, len(rows)))
    squares = shared([np.median(errors[own]) ** 2 for own in bins])
    [shares] = precompute(
        lambda weights: [[weights[own].sum() for own in bins]], population.units.row_weights
    )
    precisions = shares / (population.sd**2 + squares)
    return pt.sqrt((precisions * squares).sum() / precisions.sum())
