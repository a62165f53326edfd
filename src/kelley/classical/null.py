"""Change by pretest bin, tested against regression to the mean."""

import base64
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats, Seed
from kelley.classical.estimates import interval_probability
from kelley.classical.null_changes import Swaps, beta_binomial_changes, bin_means, binomial_changes
from kelley.data.frames import numbers, read_frame, refuse_rows
from kelley.data.screening import measurements

_SIMULATED = {"binomial": binomial_changes, "beta_binomial": beta_binomial_changes}


def rtm_null(
    data: Any,
    *,
    pre: str,
    post: str,
    bins: int = 4,
    method: str = "permutation",
    n_items: int | None = None,
    center: bool = True,
    trust: str | Sequence[str] | None = None,
    draws: int = 10_000,
    seed: Seed = None,
) -> pd.DataFrame:
    """Compare the mean change in each pretest bin with what regression to the mean would give.

    Parameters
    ----------
    data
        A pandas or polars frame with one row per person.
    pre, post
        The columns of scores.
    bins
        The number of equal bins, by pretest rank. Ties are broken at random.
    method
        ``"permutation"`` swaps pre and post within people. ``"binomial"`` and ``"beta_binomial"``
        simulate number-correct scores with the pretest's mean and the observed correlation.
    n_items
        The length of the test, for the two simulated methods.
    center
        Whether the null lets everyone gain the observed mean gain, so that the question is
        whether bins gained differently. ``False`` tests no change at all, as Furrow (2019) does.
    trust
        Columns whose outlying values are real, and not codes for missing values or typing slips.
    draws, seed
        The number of null draws, and the seed for them and for breaking ties.

    Returns
    -------
    DataFrame
        One row per ``bin``, from 1 for the lowest, with ``n``, ``pre_mean``, the observed mean
        ``change``, the ``null_mean`` and its equal-tailed interval from ``lower`` to ``upper``, the
        ``excess`` of the change over the null mean, and a two-sided ``p_value``.
        `kelley.classical.null_draws` gives the draws behind it.

    Examples
    --------
    >>> from kelley.simulate import prepost
    >>> rtm_null(prepost(seed=1), pre="pre", post="post", seed=1)["n"].tolist()
    [37, 36, 36, 36]
    """
    check.one_of("method", method, ("permutation", *_SIMULATED))
    bins, draws = check.size("bins", bins, 2), check.size("draws", draws)
    if pre == post:
        raise ValueError(f"`pre` and `post` both name the column {pre!r}.")
    if (n_items is None) != (method == "permutation"):
        raise ValueError("Give `n_items` with the two binomial methods, and only with them.")
    frame = read_frame(data, trust=trust)
    before, after = measurements(frame, pre), measurements(frame, post)
    n = len(before)
    if n < 2 * bins:
        raise ValueError(f"{n} rows are too few for {bins} `bins` of at least two people.")
    if np.ptp(before) == 0:
        raise ValueError(f"Column {pre!r} is constant, so it cannot be binned.")

    rng = np.random.default_rng(seed)
    edges = np.arange(bins + 1) * (n // bins) + np.minimum(np.arange(bins + 1), n % bins)
    gain = np.mean(after - before) if center else 0.0
    # One random order of the rows breaks ties, in the data and in every swap.
    order = rng.permutation(n)
    if n_items is None:
        null = gain + Swaps(before[order], after[order] - gain, edges).draw(draws, rng)
    else:
        fitted = _fit_test(frame, pre, post, check.size("n_items", n_items))
        null = gain + _SIMULATED[method](edges, draws, rng, **fitted)

    ranked = order[np.argsort(before[order], kind="stable")]
    change = bin_means((after - before)[ranked], edges)
    tail = (1 - interval_probability()) / 2
    table = pd.DataFrame(
        {
            "n": np.diff(edges),
            "pre_mean": bin_means(before[ranked], edges),
            "change": change,
            "null_mean": null.mean(axis=0),
            "lower": np.quantile(null, tail, axis=0),
            "upper": np.quantile(null, 1 - tail, axis=0),
            "excess": change - null.mean(axis=0),
            "p_value": _two_sided_p(change, null, rounding=1e-12 * np.abs([before, after]).max()),
        },
        index=pd.RangeIndex(1, bins + 1, name="bin"),
    )
    # pandas copies, compares and saves attrs; text is safe under all three, and an array is not.
    encoded = base64.b64encode(null.astype("<f8").tobytes()).decode()
    table.attrs["null_draws"] = {"bins": bins, "values": encoded}
    return table


def null_draws(result: pd.DataFrame) -> pd.DataFrame:
    """The null's mean changes behind a table from `rtm_null`: a row per draw, a column per bin."""
    stored = getattr(result, "attrs", {}).get("null_draws")
    if stored is None or result.index.name != "bin" or result.empty:
        raise ValueError(
            "`result` must be the table from `rtm_null`, or rows of it, indexed by bin."
        )
    values = np.frombuffer(base64.b64decode(stored["values"]), "<f8").reshape(-1, stored["bins"])
    return pd.DataFrame(values[:, result.index.to_numpy() - 1], columns=result.index)


def _fit_test(frame: pd.DataFrame, pre: str, post: str, n_items: int) -> dict[str, Any]:
    """The parameters of a simulated null."""
    before, after = numbers(frame, pre), numbers(frame, post)
    for name, values in ((pre, before), (post, after)):
        impossible = (values < 0) | (values > n_items) | (values != np.round(values))
        refuse_rows(frame, impossible, name, values, f"expected a whole score from 0 to {n_items}")
    correlation = np.corrcoef(before, after)[0, 1] if np.ptp(after) else 0.0
    if correlation <= 0:
        warnings.warn(
            f"{pre!r} and {post!r} are not positively correlated, so the null makes them "
            "independent. Check that each row pairs one person's scores.",
            stacklevel=3,
        )
    return {
        "n_items": n_items,
        "probability": before.mean() / n_items,
        "correlation": max(correlation, 0.0),
    }


def _two_sided_p(observed: Floats, null: Floats, rounding: float) -> Floats:
    """Twice the smaller tail. Draws within `rounding` of the observed value count in both."""
    above = np.sum(null >= observed - rounding, axis=0)
    below = np.sum(null <= observed + rounding, axis=0)
    return np.minimum(1, 2 * (1 + np.minimum(above, below)) / (len(null) + 1))
