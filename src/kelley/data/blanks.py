"""Values that blank covariates may have, with weights that turn a sum over them into an integral.

A categorical column takes each of its levels. Continuous ones take Gauss-Hermite nodes about a
rough guess from the rest of the row. The guess only places the nodes: the model weights them.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import special
from scipy.stats import qmc

from kelley.data import expressions, formulas, frames, screening
from kelley.data.distinct_rows import first_of
from kelley.data.formulas import Context
from kelley.data.frames import listing, show
from kelley.data.labels import decode_index, encode_index
from kelley.data.terms import Factor, read_terms, split_groups

MOST_LEVELS, MOST_CANDIDATES = 20, 5_000_000
_NODES = {0: 1, 1: 9, 2: 5, 3: 4, 4: 3}
"""On each axis, by the number of continuous blanks in a row. More take `_POINTS` in all."""
_POINTS, _WIDER, _MOST_BASE_TERMS = 128, 1.15, 20


class Column(NamedTuple):
    name: str
    levels: pd.Index | None
    """None if it is continuous."""
    is_log: bool = False
    limits: tuple[float, float] | None = None
    """The range to which it is held where the formula transforms it."""

    @property
    def labels(self) -> list[str]:
        if self.levels is None:
            return [f"log({self.name})" if self.is_log else self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]

    def coded(self, frame: pd.DataFrame) -> np.ndarray:
        """Its features, NaN where blank."""
        key = frames.column_key(frame, self.name)
        if self.levels is None:
            values = screening.measurements(frame, key, allow_missing=True)
            frames.refuse_rows(
                frame, self.is_log & (values <= 0), key, values, "it has no logarithm"
            )
            return (np.log(values) if self.is_log else values)[:, None]
        series = frames.column(frame, key)
        codes, is_blank = self.levels.get_indexer(series.astype(object)), frames.blanks(series)
        problem = f"the fit has only {listing(self.levels)}. Recode it"
        frames.refuse_rows(frame, (codes < 0) & ~is_blank, key, series, problem)
        return np.where(is_blank[:, None], np.nan, np.eye(len(self.levels))[codes, 1:])

    def filled(self, series: pd.Series, features: np.ndarray) -> pd.Series:
        """The column, with its blanks read from the features."""
        if self.levels is not None:
            codes = (features @ np.arange(1, len(self.levels))).astype(int)
            is_categorical = isinstance(series.dtype, pd.CategoricalDtype) and set(
                self.levels
            ) <= set(series.cat.categories)
            return pd.Series(
                self.levels[codes], series.index, series.dtype if is_categorical else None
            )
        values = np.exp(features[:, 0]) if self.is_log else features[:, 0]
        values = values if self.limits is None else values.clip(*self.limits)
        return pd.Series(
            np.where(frames.blanks(series), values, frames.parse_numbers(series)[0]), series.index
        )


class Candidates(NamedTuple):
    """A row's come together, the likeliest first. A complete row has one."""

    owner: np.ndarray
    log_weights: np.ndarray
    features: np.ndarray
    """The complete covariates' design, and then each imputed column's features."""


@dataclass(frozen=True, eq=False)
class Blanks:
    columns: Sequence[Column]
    base: dict[str, Any]
    """The recipe for the complete covariates' design."""
    mean: np.ndarray
    covariance: np.ndarray
    """Of the features bar the intercept, and then of any hints, such as the outcome."""

    @property
    def labels(self) -> list[str]:
        return [*self.base["labels"], *(label for x in self.columns for label in x.labels)]

    @property
    def spans(self) -> list[range]:
        """Each column's features."""
        ends = np.cumsum([len(self.base["labels"]), *(len(x.labels) for x in self.columns)])
        return list(itertools.starmap(range, itertools.pairwise(ends.tolist())))

    def candidates(
        self, frame: pd.DataFrame, hints: np.ndarray, context: Context
    ) -> tuple[Candidates, pd.DataFrame, pd.DataFrame]:
        """Also a frame with a row for each, and the frame with one drawn for each of its rows."""
        base = formulas.rebuild_design(self.base, frame, context=context)
        table = np.column_stack([base, *(x.coded(frame) for x in self.columns), hints])
        first, pattern = first_of(np.isnan(table))
        plans = [self._plan(np.isnan(table[row])) for row in first]
        sizes = np.array([len(plan[0]) for plan in plans])[pattern]
        if sizes.sum() > MOST_CANDIDATES:
            raise ValueError(
                f"The blanks have {sizes.sum():,} combinations of values to sum over, and the "
                f"limit is {MOST_CANDIDATES:,}. Merge levels, or remove the emptiest term."
            )
        owner, starts = np.arange(len(frame)).repeat(sizes), np.cumsum(sizes) - sizes
        features, log_weights, drawn = (
            table[owner, : len(self.labels)],
            np.empty(len(owner)),
            starts.copy(),
        )
        for number, (offsets, own_weights, shares, gain) in enumerate(plans):
            rows, is_blank = np.flatnonzero(pattern == number), np.isnan(table[first[number]])
            blank, places = (
                np.flatnonzero(is_blank[: len(self.labels)]),
                starts[rows, None] + np.arange(len(offsets)),
            )
            guesses = (table[rows][:, ~is_blank] - np.append(1, self.mean)[~is_blank]) @ gain
            features[places[..., None], blank], log_weights[places] = (
                guesses[:, None] + offsets,
                own_weights,
            )
            # Evenly spread numbers in place of random ones, so the order of rows hardly matters.
            turns = (0.5 + guesses.sum(axis=1).argsort().argsort() * (5**0.5 - 1) / 2) % 1
            drawn[rows] += np.searchsorted(shares.cumsum()[:-1], turns)
        expanded = frame.iloc[owner].copy(deep=False)
        for column, span in zip(self.columns, self.spans, strict=True):
            key = frames.column_key(frame, column.name)
            expanded[key] = column.filled(expanded[key], features[:, span]).array
        # The real values have been screened, and these would only repeat them.
        filled = frames.read_frame(
            expanded.iloc[drawn],
            keep_empty=True,
            trust=[*frames.trusted(frame), *(x.name for x in self.columns)],
        )
        expanded = frames.read_frame(
            expanded.reset_index(drop=True), keep_empty=True, trust=list(frame)
        )
        return Candidates(owner, log_weights, features), expanded, filled

    def to_record(self) -> dict[str, Any]:
        columns = [
            (name, None if x is None else encode_index(x), *rest) for name, x, *rest in self.columns
        ]
        moments = {"mean": self.mean.tolist(), "covariance": self.covariance.tolist()}
        return {"columns": columns, "base": self.base, **moments}

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Blanks:
        columns = [
            Column(name, x and decode_index(x), *rest) for name, x, *rest in saved["columns"]
        ]
        return cls(columns, saved["base"], np.array(saved["mean"]), np.array(saved["covariance"]))

    def _plan(self, is_blank: np.ndarray) -> tuple[np.ndarray, ...]:
        """For a pattern of blanks: each candidate's offset from the guess, its log weight and its
        rough share, and the map from the rest of a row to the guess."""
        mean, covariance = np.append(1, self.mean), np.pad(self.covariance, (1, 0))
        blank = np.flatnonzero(is_blank[: len(self.labels)]).tolist()
        own = [
            (x, span) for x, span in zip(self.columns, self.spans, strict=True) if is_blank[span[0]]
        ]
        continuous = [span[0] for x, span in own if x.levels is None]
        slopes, left = _given(covariance, np.array(continuous, int), np.flatnonzero(~is_blank))
        root = _WIDER * np.linalg.cholesky(left)
        z, weights = _standard_nodes(len(continuous))
        squares, at = (z**2).sum(axis=1), [blank.index(x) for x in continuous]
        log_weights = (
            np.log(weights) + squares / 2 + np.log(np.diag(root) * np.sqrt(2 * np.pi)).sum()
        )
        offsets, gain = np.zeros((len(z), len(blank))), np.zeros(((~is_blank).sum(), len(blank)))
        offsets[:, at], gain[:, at] = mean[continuous] + z @ root.T, slopes
        shares = weights * np.exp((1 - _WIDER**2) * squares / 2)
        for span in (span for x, span in own if x.levels is not None):
            count, chances = len(span) + 1, np.append(1 - mean[span].sum(), mean[span]).clip(1e-3)
            offsets, log_weights = offsets.repeat(count, axis=0), log_weights.repeat(count)
            offsets[:, [blank.index(x) for x in span]] = np.tile(
                np.eye(count)[:, 1:], (len(shares), 1)
            )
            shares = np.outer(shares, chances).ravel()
        order = np.argsort(-shares, kind="stable")
        return offsets[order], log_weights[order], shares[order] / shares.sum(), gain


def read_blanks(
    impute: Any,
    rights: Sequence[str | None],
    frame: pd.DataFrame,
    latents: Collection[str],
    hints: np.ndarray,
    context: Context,
) -> Blanks | None:
    """For the covariates of some right sides. None if none of those to `impute` has a blank."""
    sides = [split_groups(x.strip().removeprefix("~"))[0] for x in rights if isinstance(x, str)]
    factors = dict.fromkeys(
        f for x in sides for term in read_terms(x) for f in term if f.method != "literal"
    )
    uses: dict[str, list[Factor]] = {}
    for factor in factors:
        for name in expressions.variables(factor.tree()):
            if name not in latents and frames.column_key(frame, name) in frame:
                uses.setdefault(name, []).append(factor)
    is_blank = {x: frames.blanks(frames.column(frame, frames.column_key(frame, x))) for x in uses}
    incomplete = [name for name in uses if is_blank[name].any()]
    if isinstance(impute, bool | np.bool_) or impute is None:
        chosen = incomplete if impute else []
    else:
        chosen = list(map(str, impute if types.is_list_like(impute) else [impute]))
    if unused := [name for name in chosen if name not in uses]:
        raise ValueError(
            f"`impute` names {listing(unused)}, but the covariates are {listing(uses)}. A blank "
            "outcome or measure needs no imputing."
        )
    if refused := [name for name in incomplete if name not in chosen]:
        remedy = f"Pass `impute={incomplete!r}` to model them and keep the rows, or drop the rows"
        formulas.refuse_missing(frame, refused, remedy)
    if not incomplete:
        return None
    free = formulas.error_free_part(
        " + ".join(sides), [*latents, *incomplete], frame=frame, context=context
    )
    base = formulas.build_design(free, frame, context=context)
    few = [x for x, at in base.blocks().items() if x != "Intercept" and len(at) <= _MOST_BASE_TERMS]
    base = formulas.build_design(" + ".join(few) or "1", frame, context=context)
    columns = [_read_column(frame, name, uses[name], is_blank[name]) for name in incomplete]
    columns.sort(key=lambda x: is_blank[x.name].sum())
    table = np.column_stack([base.matrix[:, 1:], *(x.coded(frame) for x in columns), hints])
    return Blanks(columns, base.recipe, *_normal_moments(table))


def _read_column(
    frame: pd.DataFrame, name: str, uses: Sequence[Factor], is_blank: np.ndarray
) -> Column:
    key, seen = frames.column_key(frame, name), frame[~is_blank]
    series = frames.column(seen, key)
    if series.nunique() < 2:
        raise ValueError(f"{show(name)} has under two different values to impute from. Remove it.")
    calls = {expressions.unprefixed(x) for f in uses for x in expressions.functions(f.tree())}
    values, is_text = frames.parse_numbers(series)
    is_labelled = is_text.mean() > 0.5 or isinstance(series.dtype, pd.CategoricalDtype)
    if is_labelled or "C" in calls or series.nunique() == 2:
        if len(levels := frames.groups(seen, key)[1]) > MOST_LEVELS:
            raise ValueError(
                f"{show(name)} has {len(levels):,} levels, over the limit of {MOST_LEVELS} for "
                "`impute`. Merge some, or give its blanks a label of their own."
            )
        return Column(name, levels)
    is_log = bool(calls & {"log", "log2", "log10"}) and bool(np.nanmin(values) > 0)
    is_held = bool(calls - {"I", "scale", "center", "poly"}) and not is_log
    return Column(name, None, is_log, (np.nanmin(values), np.nanmax(values)) if is_held else None)


def _standard_nodes(axes: int) -> tuple[np.ndarray, np.ndarray]:
    if axes in _NODES:
        z, weights = special.roots_hermitenorm(_NODES[axes])
        index = np.array(list(np.ndindex((len(z),) * axes)), int).reshape(len(z) ** axes, axes)
        return z[index], (weights / weights.sum())[index].prod(axis=1)
    half = special.ndtri(qmc.Sobol(axes, rng=0).random(_POINTS // 2))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half]), np.full(_POINTS, 1 / _POINTS)


def _given(covariance: np.ndarray, wanted: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
    """The regression of some variables on others, and the covariance that it leaves."""
    sds = np.sqrt(np.diag(covariance))
    sds = np.where(sds > 0, sds, 1)
    scaled = covariance / sds / sds[:, None] + 1e-6 * np.eye(len(sds))
    slopes = np.linalg.solve(scaled[np.ix_(known, known)], scaled[np.ix_(known, wanted)])
    left = scaled[np.ix_(wanted, wanted)] - scaled[np.ix_(wanted, known)] @ slopes
    return slopes / sds[known, None] * sds[wanted], left * np.outer(sds[wanted], sds[wanted])


def _normal_moments(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a multivariate normal with blanks, by a few steps of the EM algorithm."""
    mean, covariance = np.nanmean(table, axis=0), np.diag(np.nanvar(table, axis=0))
    first, pattern = first_of(np.isnan(table))
    members = pd.Series(pattern).groupby(pattern).indices
    for _ in range(15):
        filled, unexplained = table.copy(), np.zeros_like(covariance)
        for number, is_blank in enumerate(np.isnan(table[first])):
            rows, blank, known = (
                members[number],
                np.flatnonzero(is_blank),
                np.flatnonzero(~is_blank),
            )
            slopes, left = _given(covariance, blank, known)
            filled[np.ix_(rows, blank)] = (
                mean[blank] + (table[np.ix_(rows, known)] - mean[known]) @ slopes
            )
            unexplained[np.ix_(blank, blank)] += len(rows) * left
        mean = filled.mean(axis=0)
        covariance = ((filled - mean).T @ (filled - mean) + unexplained) / len(table)
    return mean, covariance
