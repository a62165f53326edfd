"""Coordinates in which the posterior is close to a standard normal.

The change is linear, so it can alter how fast a sampler mixes but never what it converges to.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

MOST_PARAMETERS = 1500
"""Beyond this, the dense matrix costs more in each step than it saves in steps."""
MOST_WITH_LEVELS = 300
"""The same where most are levels' effects, which are cheap and nearly uncorrelated already."""
_ROUNDS = 6


class Whitening(NamedTuple):
    """A point is `mode + root @ z`, so `root @ root.T` is the inverse curvature at the mode.

    A `root` that is smaller than the `mode` leaves the last coordinates as they are.
    """

    mode: np.ndarray
    root: np.ndarray


def whiten(density: Density, start: np.ndarray) -> Whitening | None:
    """None where there is no useful mode, as under a centred hierarchical prior."""
    current = Whitening(start, np.eye(len(start)))
    with np.errstate(all="ignore"):
        if not np.isfinite(density(start)[0]):
            return None
        # Each round works in the last one's coordinates, which undoes any choice of units.
        for attempt in range(_ROUNDS):
            current = climb(density, current)
            slope, curvature = _derivatives(density, current, 1e-3 if attempt else 1e-6)
            if not np.isfinite(curvature).all() or not np.diag(curvature).all():
                return None
            root, is_peak = _inverse_root(curvature)
            current = Whitening(current.mode, np.ascontiguousarray(current.root @ root))
            if attempt and is_peak and np.linalg.norm(slope @ root) < 0.05:
                return current if _is_roughly_normal(density, current) else None
    return None


def climb(density: Density, at: Whitening) -> Whitening:
    height = density(at.mode)[0]

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        logp, gradient = density(at.mode + at.root @ z)
        # A line search can back away from a finite wall, but not from an infinite one.
        return (height - logp if np.isfinite(logp) else 1e3 + abs(height)), -gradient @ at.root

    options = {"maxiter": 300, "ftol": 1e-10, "gtol": 1e-3}
    best = optimize.minimize(
        loss, np.zeros(len(at.mode)), jac=True, method="L-BFGS-B", options=options
    )
    return Whitening(at.mode + at.root @ best.x, at.root) if best.fun <= 0 else at


def _derivatives(density: Density, at: Whitening, step: float) -> tuple[np.ndarray, np.ndarray]:
    gradient = density(at.mode)[1]
    shifted = np.array([density(at.mode + step * direction)[1] for direction in at.root.T])
    curvature = (gradient - shifted) @ at.root / step
    return gradient @ at.root, (curvature + curvature.T) / 2


def _inverse_root(curvature: np.ndarray) -> tuple[np.ndarray, bool]:
    scales = 1 / np.sqrt(np.abs(np.diag(curvature)))
    values, vectors = np.linalg.eigh(curvature * scales * scales[:, None])
    # The symmetric root keeps each coordinate close to one parameter, so that the sampler's
    # diagonal adaptation can still widen a skewed one.
    root = (vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))) @ vectors.T
    return scales[:, None] * root, bool(values[0] > 1e-8)


def _is_roughly_normal(density: Density, at: Whitening) -> bool:
    probes = np.random.default_rng(0).standard_normal((15, len(at.mode)))
    drops, expected = _drops(density, at, probes)
    return bool(0.3 < np.median(drops / expected) < 4)


def is_nearly_normal(density: Density, at: Whitening) -> bool:
    """Whether the log-density is close to the normal's, in the bulk and far out on every axis."""
    if (size := len(at.mode)) > len(at.root):
        return False
    with np.errstate(all="ignore"):
        bulk = np.subtract(*_drops(density, at, np.random.default_rng(0).normal(size=(30, size))))
        if not bulk.std() < 0.35:
            return False
        tails = np.subtract(*_drops(density, at, 4 * np.vstack([np.eye(size), -np.eye(size)])))
    return bool(np.abs(tails).max() < 1)


def _drops(density: Density, at: Whitening, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the log-density falls from the mode, and how far a normal's would."""
    heights = np.array([density(at.mode + at.root @ z)[0] for z in probes])
    return density(at.mode)[0] - heights, 0.5 * np.square(probes).sum(axis=1)
