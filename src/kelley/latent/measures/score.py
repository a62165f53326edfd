"""A latent measured by scores with normal error."""

import copy
import numbers
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import frames, screening
from kelley.graph.precomputed import shared
from kelley.latent.measures.measure import Indicator, Measure, Parameters, Prior, PriorSource

_REPLICATE_KINDS = ("parallel", "congeneric")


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
        For replicates: `"parallel"` (the default) share one scale and error SD. `"congeneric"`
        each have their own error SD, and after the first their own `loading` and
        `score_intercept`.

    Notes
    -----
    Adds the variable `error_sd`, the root mean square where `se` is a column.

    Examples
    --------
    >>> import kelley as kl
    >>> one = kl.Score("aptitude", reliability=0.8)
    >>> two = kl.Score(["form_a", "form_b"], kind="parallel")
    """

    sets_scale = sets_location = True
    _means: np.ndarray
    _sds: np.ndarray
    _known_sd: float

    def __init__(
        self,
        column: Any,
        reliability: float | Prior | None = None,
        se: Any = None,
        *,
        within: Any = None,
        kind: str | None = None,
    ) -> None:
        is_list = isinstance(column, Sequence | pd.Index | np.ndarray) and not isinstance(
            column, str
        )
        self.columns = list(column) if is_list else [column]
        self.reliability, self.se, self.within = reliability, se, within
        self.kind = kind or ("parallel" if len(self.columns) > 1 else None)
        self._check_arguments()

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
        bound._means, bound._sds = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        bound._known_sd = 0.0
        if self.se is not None:
            errors = self.errors(frame)[~np.isnan(values[:, 0])]
            bound._known_sd = float(np.sqrt(np.mean(errors**2)))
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

    def parameters(
        self, priors: PriorSource, error_variance: TensorVariable | None = None
    ) -> dict[str, TensorVariable]:
        """With a `reliability`, the builder supplies the `error_variance` that it implies."""
        names = list(map(str, self.columns))
        is_congeneric = self.kind == "congeneric"

        def error_prior(name: str, dims: Any) -> TensorVariable:
            if self.kind is not None:
                sigma = self._sds if is_congeneric else self._sds[:1]
                return pm.HalfNormal(name, shared(1.5 * sigma), dims=dims)
            if error_variance is not None:
                return pt.sqrt(error_variance)[None]
            return shared([self._known_sd])

        labels = names if is_congeneric else [" & ".join(names)]
        made = {
            "error_sd": priors.variable(
                "error_sd", error_prior, labels, dim="score", bounds=(0, np.inf)
            )
        }
        if is_congeneric:
            sds, means = shared(self._sds[1:]), shared(self._means[1:])
            variable = partial(priors.variable, labels=names[1:], dim="later_score")

            def standard(name: str, dims: Any) -> TensorVariable:
                return sds * pm.Normal(f"{name}_z", 0.0, 2.5, dims=dims)

            loading = variable(
                "loading", lambda name, dims: standard(name, dims) / shared(self.unit)
            )
            centre = means - loading * shared(self.origin)
            intercept = variable(
                "score_intercept", lambda name, dims: centre + standard(name, dims)
            )
            made |= {"loading": loading, "score_intercept": intercept}
        return made

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["error_sd"] >= 0]

    def indicators(self, parameters: Parameters, row_errors: Any = None) -> list[Indicator]:
        """How each column depends on the latent."""
        error_sd = parameters["error_sd"]
        first = Indicator(0.0, 1.0, error_sd[0] if row_errors is None else row_errors)
        if self.kind != "congeneric":
            return [first] * len(self.columns)
        intercepts, loadings = parameters["score_intercept"], parameters["loading"]
        later = range(len(self.columns) - 1)
        return [first, *(Indicator(intercepts[at], loadings[at], error_sd[at + 1]) for at in later)]

    def composite_error_variance(self, parameters: Parameters) -> Any:
        """Of the best combination of all the columns, on the latent's scale."""
        indicators = self.indicators(parameters)
        if self.kind != "congeneric":
            return indicators[0].error_sd ** 2 / len(indicators)
        return 1 / sum((reading.loading / reading.error_sd) ** 2 for reading in indicators)

    def to_json(self) -> dict[str, Any]:
        """What the likelihood and new rows need; the rest is in the fit's variables."""
        se = self.se if self.has_row_errors or self.se is None else float(self.se)
        return {"columns": list(map(str, self.columns)), "kind": self.kind, "se": se}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Score:
        score = cls.__new__(cls)
        score.columns, score.kind, score.se = saved["columns"], saved["kind"], saved["se"]
        return score

    def _check_arguments(self) -> None:
        given = [name for name in ("reliability", "se") if getattr(self, name) is not None]
        if self.kind is not None:
            if self.kind not in _REPLICATE_KINDS:
                raise ValueError(f'`kind` must be "parallel" or "congeneric", not {self.kind!r}.')
            if len(self.columns) < 2:
                raise ValueError("`kind` describes replicates. List two or more columns.")
            if given:
                raise ValueError(
                    f"Replicates estimate their own error. Drop `{given[0]}`, or pass one column."
                )
        elif len(given) != 1 or not self.columns:
            raise ValueError(
                "A single score needs either `reliability=` or `se=`, and not both. Or list "
                "replicate columns, whose error is estimated."
            )
        if self.within is not None and self.reliability is None:
            raise ValueError("`within` says what `reliability` refers to. Give that, or drop it.")
        value: Any = self.reliability
        if not (value is None or is_prior(value) or (_is_number(value) and 0 < value <= 1)):
            raise ValueError(
                f"`reliability` must be above 0 and at most 1, such as 0.8, or a prior, not "
                f"{value!r}."
            )
        value = self.se
        if not (
            value is None or self.has_row_errors or (_is_number(value) and 0 <= value < np.inf)
        ):
            raise ValueError(
                f"`se` must be a finite number, zero or more, or a column's name, not {value!r}."
            )


def is_prior(value: Any) -> bool:
    return callable(value) or hasattr(value, "to_pymc")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
