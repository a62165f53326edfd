"""Outcome families: their links, checks and default scales."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import optimize, special

from kelley.classical.estimates import regress
from kelley.data import frames
from kelley.kernels.outcomes import BERNOULLI, NO_OUTCOME, POISSON

KERNEL_CODES = {
    None: NO_OUTCOME,
    "gaussian": NO_OUTCOME,
    "bernoulli": BERNOULLI,
    "poisson": POISSON,
}


def check_outcome(values: np.ndarray, family: str, frame: pd.DataFrame, name: str) -> None:
    """That the values suit the family, and that there is something to explain."""
    frames.check_family(values, family, frame, name)
    seen = values[~np.isnan(values)]
    if not len(seen):
        raise ValueError(f"The outcome {frames.show(name)} is blank in every row.")
    if np.ptp(seen) == 0 and (family != "poisson" or seen[0] == 0):
        raise ValueError(
            f"The outcome {frames.show(name)} is constant ({seen[0]:g}), so there is nothing to "
            "explain. Check the column."
        )


def predictor_scale(values: np.ndarray, family: str) -> tuple[float, float]:
    """Where the linear predictor roughly lies, and its unit."""
    mean = float(np.nanmean(values))
    if family == "gaussian":
        return mean, float(np.nanstd(values))
    return float(special.logit(mean) if family == "bernoulli" else np.log(mean)), 1.0


def discrete_logp(family: str, outcome: Any, predictor: Any, xp: Any) -> Any:
    if family == "bernoulli":
        signed = (1 - 2 * outcome) * predictor
        return -(pt.softplus if xp is pt else special.softplus)(signed)
    log_factorial = (pt if xp is pt else special).gammaln(outcome + 1)
    return outcome * predictor - xp.exp(predictor) - log_factorial


def draw_outcome(
    rng: np.random.Generator, family: str, predictor: np.ndarray, residual_sd: Any
) -> np.ndarray:
    if family == "gaussian":
        return rng.normal(predictor, residual_sd)
    if family == "bernoulli":
        return rng.binomial(1, special.expit(predictor))
    # A wide prior reaches rates that NumPy refuses.
    return rng.poisson(np.exp(np.minimum(predictor, 40)))


def warn_of_separation(outcome: np.ndarray, matrix: np.ndarray, terms: Sequence[str]) -> None:
    """Name the terms that predict a binary outcome perfectly, in all rows or some."""
    seen = ~np.isnan(outcome)
    outcome, matrix = outcome[seen], matrix[seen]
    if len(matrix) <= matrix.shape[1] or not terms:
        return
    signed = np.linalg.qr(matrix)[0] * (1 - 2 * outcome)[:, None]

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        against = signed @ coefficients
        return special.softplus(against).sum(), special.expit(against) @ signed

    # A quick look first: the full fit needs statsmodels, which is slow to import.
    options = {"gtol": 1e-7, "ftol": 0}
    start = np.zeros(len(terms))
    screen = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    if (signed @ screen.x).min() > -10:
        return
    fit = regress(outcome, matrix, "bernoulli")
    if fit.separated:
        looseness = np.nan_to_num(fit.standard_errors * matrix.std(axis=0))
        named = [t for t, x in zip(terms, looseness, strict=True) if x > 0.05 * looseness.max()]
        warnings.warn(
            f"Perfect separation: {frames.listing(named)} predicts the outcome without error in "
            "some or all rows. The estimate is finite only because of its prior, so report it as "
            "a bound, or set `priors=`.",
            stacklevel=3,
        )
