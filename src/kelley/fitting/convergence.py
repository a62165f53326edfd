"""Whether a run can be trusted, and what to do if not."""

from collections.abc import Collection

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

MOST_RHAT = 1.01
LEAST_ESS_PER_CHAIN = 100
MOST_SHARE_CUT_SHORT = 0.05
_MOST_ELEMENTS = 20
_BY_GROUP = ("group_level", "between_level", "unit")


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


def diagnose(posterior: xr.Dataset, stats: xr.Dataset, skipped: Collection[str]) -> list[str]:
    """The problems of a run, over every variable that varies except the `skipped` ones."""
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    rhats, limits, sizes = {}, {}, {}
    for name, variable in posterior.data_vars.items():
        values = variable.to_numpy().reshape(chains, draws, -1).astype(float, copy=False)
        varies = np.isfinite(values).all(axis=(0, 1)) & (np.ptp(values, axis=(0, 1)) > 0)
        if name in skipped or not varies.any() or draws < 4:
            continue
        values = np.ascontiguousarray(np.moveaxis(_least_mixed(values[..., varies]), -1, 0))
        with np.errstate(all="ignore"):
            sizes[name] = array_stats.ess(values, method="bulk").min()
            rhats[name] = array_stats.rhat(values).max() if chains > 1 else 1.0
        # The largest of many groups' R-hats is high by chance, by as much as this.
        is_by_group = str(variable.dims[-1]).endswith(_BY_GROUP)
        limits[name] = 1 + (MOST_RHAT - 1) * (max(1, np.log10(varies.sum())) if is_by_group else 1)

    problems = []
    if divergences := int(stats["diverging"].sum()):
        problems.append(
            f"{divergences} of {chains * draws} draws diverged, so the posterior may be biased. "
            "Raise `target_accept` towards 1, or give tighter priors to weakly determined "
            "parameters."
        )
    if (share := float(stats["maxdepth_reached"].mean())) > MOST_SHARE_CUT_SHORT:
        problems.append(
            f"{share:.0%} of the trajectories were cut short at the largest tree depth, so the "
            "chains may have missed part of the posterior. Raise `max_treedepth`."
        )
    if unmixed := [name for name, rhat in rhats.items() if not rhat <= limits[name]]:
        problems.append(
            f"R-hat is above {MOST_RHAT} for {', '.join(map(str, unmixed))} (largest "
            f"{max(rhats[name] for name in unmixed):.4f}): the chains disagree. Raise `draws` and "
            "`tune`, and check that the data identify these parameters."
        )
    if scarce := [name for name, size in sizes.items() if size < LEAST_ESS_PER_CHAIN * chains]:
        problems.append(
            f"The bulk ESS is under {LEAST_ESS_PER_CHAIN} per chain for "
            f"{', '.join(map(str, scarce))} (smallest {min(sizes.values()):.0f}). Raise `draws`."
        )
    return problems


def _least_mixed(values: np.ndarray) -> np.ndarray:
    """The elements of a long variable whose runs of draws differ most, in mean or in spread."""
    chains, draws, size = values.shape
    if size <= 5 * _MOST_ELEMENTS or draws < 100:
        return values
    runs = values[:, : draws // 10 * 10].reshape(chains * 10, -1, size)
    runs = runs - runs.mean(axis=(0, 1))
    chosen = []
    for own in (runs, np.abs(runs)):
        shares = own.mean(axis=1).var(axis=0) / own.var(axis=(0, 1))
        chosen.append(np.argsort(shares)[-_MOST_ELEMENTS:])
    return values[..., np.union1d(*chosen)]
