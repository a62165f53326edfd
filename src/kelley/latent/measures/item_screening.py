"""Look for items whose responses cannot be estimated from, or run the wrong way."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from kelley.data.frames import listing, show
from kelley.latent.measures.item_arguments import Code

# A reversed item's correlation with the rest is below this, and this many standard errors below 0.
_CORRELATION = -0.1
_STANDARD_ERRORS = 3.5


def screen_items(
    responses: np.ndarray,
    names: Sequence[str],
    codes: Sequence[tuple[Code, ...]],
    fixed: np.ndarray,
) -> None:
    """Refuse reverse-keyed estimated items, and warn of fixed ones and of unused categories."""
    scores = np.ascontiguousarray(responses.T, dtype=np.float32)
    answered = ~np.isnan(scores)
    constant, sparse = [], []
    for item, row in enumerate(scores):
        given = row[answered[item]].astype(np.intp)
        tally = np.bincount(given, minlength=len(codes[item]))
        row[:] = _standardize(row, tally) if np.count_nonzero(tally) > 1 else 0
        if fixed[item] or tally.all():
            continue
        if np.count_nonzero(tally) == 1:
            constant.append(names[item])
        else:
            unused = [codes[item][category] for category in np.flatnonzero(tally == 0)]
            sparse.append(f"{listing(unused)} on item {show(names[item])}")

    correlations = _reversed_items(scores, answered, fixed)
    if estimated := {item: r for item, r in correlations.items() if not fixed[item]}:
        raise ValueError(_reversal(estimated, names, codes) + " Otherwise remove it.")
    if correlations:
        _warn(
            _reversal(correlations, names, codes) + " Check that `parameters` assumes this coding."
        )
    if constant:
        _warn(
            f"Everyone gave the same answer to {listing(constant)}. An item that everyone passes "
            "or fails measures nothing, and its parameters rest on their priors. Consider "
            "removing it."
        )
    if sparse:
        more = f"; and {len(sparse) - 10} more items" if len(sparse) > 10 else ""
        _warn(
            f"Nobody chose {'; '.join(sparse[:10])}{more}. The thresholds of an empty category "
            "rest on their priors. To drop it, list only the codes in use in `categories=`."
        )


def _standardize(row: np.ndarray, tally: np.ndarray) -> np.ndarray:
    """Return z-scores, with 0 for blanks so that they add nothing to a sum."""
    categories = np.arange(len(tally))
    mean = np.average(categories, weights=tally)
    sd = np.sqrt(np.average((categories - mean) ** 2, weights=tally))
    return np.where(np.isnan(row), 0, (row - float(mean)) / float(sd))


def _reversed_items(
    scores: np.ndarray, answered: np.ndarray, fixed: np.ndarray
) -> dict[int, float]:
    """Return the item-rest correlation of each item that clearly opposes the others."""
    signs = _directions(scores, answered.sum(axis=1), fixed)
    if (signs > 0).all():
        return {}
    total, counts = signs.astype(np.float32) @ scores, answered.sum(axis=0)
    found = {}
    for item in np.flatnonzero(signs < 0):
        rows = answered[item] & (counts > 1)
        own = scores[item, rows].astype(np.float64)
        # A mean, not a sum, so that a longer booklet does not count as a more extreme person.
        rest = (total[rows] + own) / (counts[rows] - 1)
        if len(own) < 2 or np.ptp(own) == 0 or np.ptp(rest) == 0:
            continue
        products = (own - own.mean()) * (rest - rest.mean())
        correlation = products.mean() / (own.std() * rest.std())
        # This standard error holds for lopsided items too, where 1 / sqrt(n) is too small.
        if correlation < _CORRELATION and (
            products.sum() < -_STANDARD_ERRORS * np.linalg.norm(products)
        ):
            found[int(item)] = float(correlation)
    return found


def _directions(scores: np.ndarray, counts: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return the signs under which the items agree best, most of them positive.

    Reversed items cancel the others in a plain rest score, which hides them or blames a sound
    item. Turning the worst item round, one at a time, undoes that.
    """
    products = (scores @ scores.T).astype(np.float64)
    np.fill_diagonal(products, 0)
    signs = np.ones(len(scores))
    while True:
        agreement = signs * (products @ signs) / np.maximum(counts, 1)
        if agreement.min() > -1e-9:
            break
        signs[agreement.argmin()] *= -1
    # Booklets that share no item each have their own majority.
    n_booklets, booklet = connected_components(products != 0, directed=False)
    for members in (booklet == label for label in range(n_booklets)):
        majority = signs[members].sum() or signs[members & fixed].sum() or signs[members][0]
        signs[members] *= np.sign(majority)
    return signs


def _reversal(
    correlations: dict[int, float], names: Sequence[str], codes: Sequence[tuple[Code, ...]]
) -> str:
    found = ", ".join(f"{show(names[item])} ({r:.2f})" for item, r in correlations.items())
    remedy = {names[item]: list(codes[item][::-1]) for item in correlations}
    return (
        f"An item that correlates negatively with the rest looks reverse-keyed: {found}. "
        f"If it is, reverse it with categories={remedy}."
    )


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
