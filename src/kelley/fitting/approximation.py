"""Whether an approximate integral has moved the posterior."""

import numpy as np
import xarray as xr

from kelley.fitting.target import Target
from kelley.graph.observed import approximation_error

MOST_SHIFT = 0.05
_DRAWS = 100


def approximation_problems(target: Target, points: np.ndarray, posterior: xr.Dataset) -> list[str]:
    """To first order, a mean moves by its covariance with the error in the log-likelihood."""
    if (error := approximation_error(target.model)) is None:
        return []
    graphs, points = (
        target.of_parameters(target.model.replace_rvs_by_values([error])),
        np.concatenate(points),
    )
    evaluate = target.evaluator(graphs)
    for count in (_DRAWS, 10 * _DRAWS):
        chosen = np.unique(np.arange(count) * len(points) // count)
        [errors] = evaluate(points[chosen])
        # No quantity can move by more than this many of its SDs.
        if errors.std() < MOST_SHIFT:
            return []
    shifts = {}
    for name, variable in posterior.data_vars.items():
        draws = variable.to_numpy().reshape(len(points), -1)[chosen]
        if (varies := np.ptp(draws, axis=0) > 0).any():
            shifts[name] = np.max(
                abs((errors - errors.mean()) @ draws[:, varies]) / draws[:, varies].std(axis=0)
            )
    name = max(shifts, key=shifts.__getitem__)
    # Among many quantities, the largest shift has this much Monte Carlo error.
    if (
        not (shift := shifts[name] / len(chosen))
        > MOST_SHIFT + 2 * errors.std() / len(chosen) ** 0.5
    ):
        return []
    return [
        f"The approximate integral over the latents may have moved {name} by {shift:.2f} posterior "
        "SDs. Build the model with `marginalize=False`, which is exact and slower."
    ]
