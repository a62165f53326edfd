"""`Survey`: how a frame's rows were sampled."""

import numbers
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames, row_order
from kelley.data.labels import decode_index, encode_index
from kelley.data.survey_variance import Clustered, Replicated, SurveyDesign

METHODS = ("brr", "fay", "jk1", "jk2")
_UNMATCHED = (
    "The survey does not match the model's rows: {}. Build both from the same frame, after any "
    "sorting. To study a subgroup, keep every row and give the others a weight of 0."
)


class Survey:
    """A sampling design, for `fit(model, survey=...)` and `pool_plausible_values`.

    Parameters
    ----------
    data
        The frame that the model is built from, or another with the same rows in the same order.
    weights
        The column of sampling weights, on any scale. By default they are equal. A weight of 0
        leaves a row out of the estimates but in the design, which is how to study a subgroup.
    cluster
        The column of primary sampling units. Labels need be unique only within a stratum.
    strata
        The column of strata. A stratum with one cluster is centred on the mean of all clusters.
    replicates
        The columns of replicate weights, on the scale of `weights`. They take the place of
        `cluster` and `strata`.
    method
        How `R` replicates were made, which sets the multiplier of their squared deviations:
        `"brr"` (`1 / R`), `"fay"` (`1 / (R * (1 - fay)**2)`), `"jk1"` (`(R - 1) / R`) or `"jk2"`
        (1).
    fay
        Fay's factor, such as PISA's 0.5.
    multiplier
        The multiplier itself, in place of `method`, for any other scheme: 0.5 for two replicates
        from each zone, as in TIMSS, or `4 / 80` for the American Community Survey.
    small_sample
        Whether to correct for few or unequal clusters (CR2, with Satterthwaite's degrees of
        freedom). `False` gives the plain linearised errors of R's `svyglm`.

    Examples
    --------
    >>> import pandas as pd, kelley as kl
    >>> pupils = pd.DataFrame({"school": list("aabbccdd"), "weight": [1, 1, 2, 2, 1, 1, 4, 4]})
    >>> kl.Survey(pupils, weights="weight", cluster="school")
    <Survey of 8 rows: 4 clusters in 1 stratum, 3 degrees of freedom>
    """

    def __init__(
        self,
        data: Any,
        *,
        weights: Hashable | None = None,
        cluster: Hashable | None = None,
        strata: Hashable | None = None,
        replicates: Iterable[Hashable] | None = None,
        method: str | None = None,
        fay: float | None = None,
        multiplier: float | None = None,
        small_sample: bool = True,
    ) -> None:
        whole = frames.as_pandas(data, "data")
        self._whole_index = whole.index
        self._kept = frames.read_frame(whole.reset_index(drop=True)).index.to_numpy()
        frame = whole if len(self._kept) == len(whole) else whole.iloc[self._kept]
        self._index, self._has_clusters = frame.index, cluster is not None

        raw = np.ones(len(frame)) if weights is None else _weights(frame, weights)
        if not raw.any():
            raise ValueError(f"Every weight in {frames.show(weights)} is 0. Check the column.")
        self._design: SurveyDesign
        names = []
        if replicates is None:
            if (method, fay, multiplier) != (None, None, None):
                raise ValueError("`method`, `fay` and `multiplier` need `replicates` too.")
            if weights is None and cluster is None and strata is None:
                raise ValueError("A survey needs at least one of `weights`, `cluster` or `strata`.")
            self._design = _clustered(frame, raw, cluster, strata, small_sample)
        elif not small_sample:
            raise ValueError("`small_sample` does not apply to `replicates`. Leave it out.")
        elif cluster is not None or strata is not None:
            raise ValueError(
                "Replicate weights already reflect the clusters and strata. Pass `replicates`, or "
                "`cluster` and `strata`, but not both."
            )
        elif weights is None:
            raise ValueError("`replicates` need the full sample's `weights` too.")
        else:
            names = _replicate_names(replicates, weights)
            self._design = _replicated(frame, raw, weights, names, method, fay, multiplier)
        if self.df < 1:
            raise ValueError(
                "The design has no degrees of freedom, so it gives no variance. It needs a stratum "
                "with two clusters (merge similar strata, after giving every cluster a label of "
                "its own), or replicates that differ from `weights`."
            )
        self._columns = {x for x in (weights, cluster, strata, *names) if x is not None}
        self._keys = row_order.keys(frame)
        # A model may have kept the empty rows or dropped them.
        by_length = {len(x): x for x in (frame, whole)}
        self._digests = {n: list(row_order.column_digests(x)) for n, x in by_length.items()}

    @property
    def weights(self) -> np.ndarray:
        """One for each row, with mean 1 over those that are positive."""
        return self._design.weights

    @property
    def df(self) -> float:
        """Clusters minus strata; or the number of independent replicates."""
        return self._design.df

    def variance(self, influence: np.ndarray, /) -> np.ndarray:
        """Covariance of the weighted column totals of unweighted per-row values."""
        return self._design.variance(influence)

    def matched(
        self,
        index: pd.Index,
        unit_of_row: np.ndarray | None = None,
        digests: Mapping[str, str] | None = None,
    ) -> SurveyDesign:
        """The design for a model's rows, given each one's unit (-1 for none) and their digests."""
        units = np.arange(len(index)) if unit_of_row is None else unit_of_row
        rows = np.full(len(self._whole_index), -1)
        rows[self._kept] = np.arange(len(self._kept))
        if _is_same(self._index, index):
            design = self._design
        elif _is_same(self._whole_index, index):
            if (lacking := (rows < 0) & (units >= 0)).any():
                raise ValueError(
                    f"The survey's frame is blank in row {frames.show(index[lacking.argmax()])}, "
                    "where the model has data. Fill in its weight, or drop the row from both."
                )
            design = self._design.take(rows)
        else:
            raise ValueError(_UNMATCHED.format(_mismatch(self._index, index)))
        if digests is not None:
            self._check_order(index, digests)
        return self._by_unit(design, index, units)

    def _check_order(self, index: pd.Index, theirs: Mapping[str, str]) -> None:
        """Equal indexes prove nothing once a frame has been sorted and renumbered."""
        ours = self._digests[len(index)]
        shared = {name: theirs[key] == order for name, key, order in ours if key in theirs}
        same = {name for name, is_same in shared.items() if is_same}
        # Then a column that seems to have moved was recoded, or the move changes no row's design.
        if same & self._keys or self._columns <= same:
            return
        if moved := [name for name in shared if name not in same]:
            problem = f"it has the values of {frames.listing(moved, 3)} in another order"
            raise ValueError(_UNMATCHED.format(problem))
        if not same and self._whole_index.equals(pd.RangeIndex(len(self._whole_index))):
            warnings.warn(
                "The survey's frame and the model's have no column in common, so their rows are "
                "paired by position, unchecked. Build both from the same frame.",
                stacklevel=4,
            )

    def _by_unit(self, design: SurveyDesign, index: pd.Index, units: np.ndarray) -> SurveyDesign:
        """A unit has one likelihood, so its rows must have been sampled together."""
        units = np.where(units < 0, units.max() + np.cumsum(units < 0), units)
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        if len(first) == len(units):
            return design
        arrays = {"weights": design.weights}
        if isinstance(design, Replicated):
            arrays["replicates"] = design.changes
        elif isinstance(design, Clustered):
            design = design if self._has_clusters else replace(design, cluster=units)
            arrays |= {"strata": design.stratum, "cluster": design.cluster}
        for argument, values in arrays.items():
            differs = ~np.isclose(values, values[first[units]], rtol=1e-9, atol=1e-12)
            if differs.any():
                row = int(differs.reshape(len(units), -1).any(axis=1).argmax())
                raise ValueError(
                    f"The survey's `{argument}` differs between rows "
                    f"{frames.listing(index[[first[units[row]], row]])}, which belong to one "
                    "unit. Give all of a unit's rows the same value."
                )
        return design

    def __repr__(self) -> str:
        design = self._design
        if isinstance(design, Clustered):
            sizes = design.stratum_sizes
            strata = "1 stratum" if len(sizes) == 1 else f"{len(sizes):,} strata"
            layout = f"{sizes.sum():,} clusters in {strata}"
            if lone := int((sizes == 1).sum()):
                layout += f" ({lone:,} with one cluster, centred on the mean of all)"
        else:
            assert isinstance(design, Replicated)
            layout = f"{design.changes.shape[1]} replicates, multiplier {design.multiplier:.4g}"
        return f"<Survey of {len(self._index):,} rows: {layout}, {self.df:,.0f} degrees of freedom>"


def check_survey(survey: Any) -> None:
    if survey is not None and not isinstance(survey, Survey):
        raise TypeError(
            f'`survey` must be a `kl.Survey(data, weights="...")`, not {type(survey).__name__}.'
        )


def _weights(frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    values = frames.numbers(frame, name)
    frames.refuse_rows(
        frame, values < 0, name, values, "a weight cannot be negative. Use 0 to leave a row out"
    )
    return values


def _clustered(
    frame: pd.DataFrame, raw: np.ndarray, cluster: Any, strata: Any, corrected: bool
) -> Clustered:
    rows = len(frame)
    stratum = np.zeros(rows, np.int64) if strata is None else frames.groups(frame, strata)[0]
    codes = np.arange(rows) if cluster is None else frames.groups(frame, cluster)[0]
    nested = np.unique(stratum * rows + codes, return_inverse=True)[1]
    return Clustered(raw / raw[raw > 0].mean(), nested, stratum, corrected=corrected)


def _replicate_names(replicates: Any, weights: Hashable) -> list[Hashable]:
    is_list = isinstance(replicates, Iterable) and not isinstance(replicates, str)
    names = list(replicates) if is_list and getattr(replicates, "ndim", 1) == 1 else []
    if len(names) < 2:
        raise ValueError("`replicates` must list the names of two or more columns.")
    if repeated := [name for name in dict.fromkeys(names) if [weights, *names].count(name) > 1]:
        raise ValueError(
            f"{frames.listing(repeated)} is used twice among `weights` and `replicates`. List "
            "each replicate once, without the full weight."
        )
    return names


def _replicated(
    frame: pd.DataFrame,
    raw: np.ndarray,
    weights: Hashable,
    names: list[Hashable],
    method: str | None,
    fay: float | None,
    multiplier: float | None,
) -> Replicated:
    method = method.lower() if isinstance(method, str) else method
    factor = _multiplier(len(names), method, fay, multiplier)
    changes, counted = np.empty((len(frame), len(names)), order="F"), raw > 0
    for at, name in enumerate(names):
        values = frames.numbers(frame, name)
        problem = f"{frames.show(weights)} is 0 there. Set its replicates to 0 too"
        frames.refuse_rows(frame, ~counted & (values != 0), name, values, problem)
        changes[:, at] = (values - raw) / np.where(counted, raw, 1)
    # Under every method, a row's replicates average about its weight.
    means = raw * (1 + changes.mean(axis=1))
    ratio = means.sum() / raw.sum()
    if 2 * abs(means - 1)[counted].sum() < abs(means - ratio * raw).sum() - 1e-6 * means.sum():
        raise ValueError(
            "The replicates look like factors, not weights. Multiply each by "
            f"{frames.show(weights)}."
        )
    if not 0.5 < ratio < 2:
        raise ValueError(
            f"The replicates are {ratio:.3g} times {frames.show(weights)} on average. Pass as "
            "`weights` the column that they replicate, on the same scale."
        )
    # And the variance of one row's total is about its own square.
    spread = np.einsum("ij,ij->i", changes, changes)
    typical = factor * np.median(spread[spread > 0]) if spread.any() else 1.0
    if multiplier is None and not 0.6 < typical < 1.7:
        raise ValueError(
            f"These replicates do not look like `method={method!r}`: it would make variances "
            f"about {typical:.3g} times what they should be. Check `method` and `fay`, and that "
            "every replicate is listed. Or pass the agency's `multiplier=` in their place: 0.5 "
            "for two replicates from each zone (TIMSS, PIRLS) but 1 for one, or 4 / 80 for the "
            "American Community Survey."
        )
    # Replicates that mirror or repeat others, up to rounding, add no degrees of freedom.
    products = changes.T @ changes
    used = np.flatnonzero(np.diag(products))
    lengths = np.sqrt(products[used, used])
    cosines = products[np.ix_(used, used)] / np.outer(lengths, lengths)
    rank = int(np.sum(np.linalg.eigvalsh(cosines) > 1e-5))
    scaled = raw / raw[counted].mean()
    changes *= scaled[:, None]
    return Replicated(scaled, changes, factor, float(min(rank, len(used) - (method != "jk2"))))


def _multiplier(count: int, method: str | None, fay: Any, multiplier: Any) -> float:
    if multiplier is not None:
        if method is not None or fay is not None:
            raise ValueError("`multiplier` takes the place of `method` and `fay`. Pass only one.")
        if not (isinstance(multiplier, numbers.Real) and 0 < float(multiplier) < np.inf):
            raise ValueError(f"`multiplier` must be a positive number, not {multiplier!r}.")
        return float(multiplier)
    if method not in METHODS:
        raise ValueError(
            f"`method` must be one of {frames.listing(METHODS)}, not {method!r}. The survey's "
            "technical report says which. For any other scheme, pass `multiplier=`."
        )
    if fay is not None and method in ("jk1", "jk2"):
        raise ValueError(f"`fay` does not apply to `method={method!r}`. Leave it out.")
    if fay is None and method != "fay":
        return {"brr": 1 / count, "jk1": (count - 1) / count, "jk2": 1.0}[method]
    if not (isinstance(fay, numbers.Real) and 0 <= float(fay) < 1):
        raise ValueError(f"`fay` must be at least 0 and under 1, such as 0.5, not {fay!r}.")
    return 1 / (count * (1 - float(fay)) ** 2)


def _is_same(ours: pd.Index, theirs: pd.Index) -> bool:
    # A model's index has been through its record, which keeps unusual labels as text.
    return len(ours) == len(theirs) and (
        ours.equals(theirs) or decode_index(encode_index(ours)).equals(theirs)
    )


def _mismatch(ours: pd.Index, theirs: pd.Index) -> str:
    if len(ours) != len(theirs):
        return f"it has {len(ours):,} and the model {len(theirs):,}"
    pairs = (map(frames.show, pair) for pair in zip(ours, theirs, strict=True))
    differences = (f"it has the label {a} where the model has {b}" for a, b in pairs if a != b)
    return next(differences, "their indexes are of different types")
