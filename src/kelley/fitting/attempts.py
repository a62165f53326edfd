"""The sampler's settings, from the boldest that suit a posterior to the most careful."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from kelley.fitting.target import Target
from kelley.fitting.whitening import Whitening, is_nearly_normal

_WHITENED_TUNE, _PLAIN_TUNE = 150, 600
# A little over a quarter turn, after which a normal's draws are slightly negatively correlated.
_LARGEST_STEP = 1.8
_LONGEST_STAY = 15
# A shorter run can fail the checks of mixing under any sampler.
_LEAST_JUDGED_DRAWS = 500

Settings = dict[str, Any]


def attempts(
    target: Target,
    whitening: Whitening | None,
    target_accept: float | None,
    is_scaled: bool = False,
) -> Iterator[Settings]:
    """Options for `sample`, to try in turn. A given `target_accept` is tried alone.

    `is_scaled` says that most coordinates are close to independent standard normals as they stand.
    """
    if whitening is None and is_scaled and target_accept is None:
        yield {"tune": _WHITENED_TUNE, "target_accept": 0.8}
    elif whitening is None:
        yield {"tune": _PLAIN_TUNE, "target_accept": target_accept or 0.8}
    else:
        # This integrator follows a standard normal exactly, so only the departure limits its step.
        turning = {
            "tune": _WHITENED_TUNE,
            "exact_normal_trajectory": True,
            "max_step_size": _LARGEST_STEP,
        }
        if target_accept is None and is_nearly_normal(target, whitening):
            yield turning | {"single_steps": True, "target_accept": 0.7}
        yield turning | {"target_accept": target_accept or 0.8}
    if target_accept is None:
        yield from ({"tune": _PLAIN_TUNE, "target_accept": accept} for accept in (0.95, 0.99))


def went_well(settings: Settings, stats: xr.Dataset, problems: list[str]) -> bool:
    """Whether to keep a run, given the `problems` that `diagnose` found in it."""
    if stats["diverging"].any():
        return False
    # A short warm-up, or the exact-normal integrator, may not have coped with a long tail.
    is_bold = "exact_normal_trajectory" in settings or settings.get("tune") == _WHITENED_TUNE
    is_judged = is_bold and stats.sizes["draw"] >= _LEAST_JUDGED_DRAWS
    if is_judged and problems:
        return False
    if "single_steps" not in settings:
        return True
    # Single steps must have kept their length, with no chain stuck in a tail.
    if stats["step_size"].mean("draw").min() < np.pi / 2:
        return False
    has_moved = np.ones((stats.sizes["chain"], stats.sizes["draw"] + 1), bool)
    has_moved[:, 1:-1] = np.diff(stats["logp"].to_numpy()) != 0
    return bool(np.diff(np.flatnonzero(has_moved)).max() <= _LONGEST_STAY)
