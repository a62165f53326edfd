"""Look for items whose responses cannot be estimated from, or run the wrong way."""

from collections.abc import Sequence

import numpy as np

from kelley.data.frames import listing, show
from kelley.data.text_columns import warn
from kelley.latent.measures.item_arguments import Code
from kelley.latent.measures.item_keying import reversed_items


def screen_items(
    responses: np.ndarray,
    names: Sequence[str],
    codes: Sequence[tuple[Code, ...]],
    slopes: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Refuse reverse-keyed estimated items, and warn of fixed ones and of unused categories."""
    tops, is_estimated = np.array([len(own) - 1 for own in codes]), np.isnan(slopes)
    locations = np.where(is_estimated, np.nan, np.nansum(steps, axis=1) / tops)
    correlations = reversed_items(responses, tops, slopes, locations)
    if estimated := {item: r for item, r in correlations.items() if is_estimated[item]}:
        raise ValueError(_reversal(estimated, names, codes) + " Otherwise remove it.")
    if correlations:
        warn(
            _reversal(correlations, names, codes) + " Check that `parameters` assumes this coding."
        )

    chosen = np.array([(responses == category).any(axis=0) for category in range(tops.max() + 1)])
    constant, sparse = [], []
    for item in np.flatnonzero(is_estimated).tolist():
        unused = [
            code for code, used in zip(codes[item], chosen[:, item], strict=False) if not used
        ]
        if len(unused) == tops[item]:
            constant.append(names[item])
        elif unused:
            sparse.append(f"{listing(unused)} on item {show(names[item])}")
    if constant:
        warn(
            f"Everyone gave the same answer to {listing(constant)}. An item that everyone passes "
            "or fails measures nothing, and its parameters rest on their priors. Consider "
            "removing it."
        )
    if sparse:
        more = f"; and {len(sparse) - 10} more items" if len(sparse) > 10 else ""
        warn(
            f"Nobody chose {'; '.join(sparse[:10])}{more}. The thresholds of an empty category "
            "rest on their priors. To drop it, map that item to the codes in use in `categories=`."
        )


def _reversal(
    correlations: dict[int, float], names: Sequence[str], codes: Sequence[tuple[Code, ...]]
) -> str:
    found = ", ".join(f"{show(names[item])} ({r:.2f})" for item, r in correlations.items())
    remedy = {names[item]: list(codes[item][::-1]) for item in correlations}
    return (
        f"An item that correlates negatively with the rest looks reverse-keyed: {found}. If it "
        f"is, reverse it with categories={remedy}, adding an entry for any other item whose codes "
        "you list now."
    )
