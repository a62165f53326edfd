"""A penalised natural cubic spline in the pretest, apart from its level and average slope."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared
from kelley.graph.special import as_data
from kelley.regression.priors import Priors

_MOST_KNOTS, _ROWS_PER_KNOT = 8, 10
_TYPICAL_SIZE = 0.2
# Above the 0.5 of a smoothing spline, so that a gentle bend carries on past the cutoff.
_SMOOTHNESS = 0.75


@dataclass(frozen=True, eq=False)
class Curve:
    """Given by its values at the knots. It is straight beyond the outer ones."""

    knots: np.ndarray

    @classmethod
    def of(cls, pre: np.ndarray) -> Curve | None:
        """None where there are too few different scores to bend at."""
        seen = pre[~np.isnan(pre)]
        shares = np.linspace(0.01, 0.99, min(_MOST_KNOTS, max(3, len(seen) // _ROWS_PER_KNOT)))
        knots = np.unique(np.quantile(seen, shares, method="nearest"))
        return cls(knots) if len(knots) > 2 else None

    def basis(self, pre: Any, xp: Any) -> Any:
        """The matrix that turns values at the knots into values at `pre`."""
        low, width = self.knots[0], np.ptp(self.knots)
        places = (self.knots - low) / width
        x = (pre[:, None] - as_data(low, xp)) / as_data(width, xp)
        powers = xp.concatenate([xp.ones_like(x), x, abs(x - as_data(places, xp)) ** 3], axis=1)
        return powers @ as_data(self._weights(), xp)

    def add(
        self, priors: Priors, pre: np.ndarray, post: np.ndarray, design: np.ndarray
    ) -> tuple[TensorVariable, TensorVariable]:
        """Add `curve_sd` and `curve`. Also gives the curve's regression on `design` and `pre`.

        `curve_sd` is the root mean square that the prior expects of its departure from a line.
        """
        shapes, basis = self._shapes(pre), self.basis(pre, np)
        seen = ~np.isnan(post)
        line, bends = np.column_stack([design, pre])[seen], (basis @ shapes)[seen]
        own = np.column_stack([bends, post[seen]])
        slopes = (
            linalg.lstsq(line / (sizes := np.linalg.norm(line, axis=0)), own)[0] / sizes[:, None]
        )
        rest = own - line @ slopes
        rest /= rest[:, -1].std()
        information, turn = np.linalg.eigh(rest[:, :-1].T @ rest[:, :-1])
        pull, shapes = turn.T @ rest[:, :-1].T @ rest[:, -1], shapes @ turn
        sd = priors.spread("curve_sd", _TYPICAL_SIZE * np.nanstd(post), is_doubtful=True)
        # Each shape's weight is Normal(0, sd), but is sampled about its rough posterior.
        ratio = pt.sqrt(1 + sd**2 * shared(information))
        middle, inverse = sd * shared(pull) / ratio, shared(np.linalg.pinv(shapes))
        pm.modelcontext(None).add_coord("knot", _labels(self.knots))
        base = pm.Normal.dist(-middle, ratio)
        inputs = middle, sd / ratio, shared(shapes), inverse
        curve = transformed("curve", base, _values, _coordinates, *inputs, dims="knot")
        return curve, shared(slopes[:, :-1] @ turn) @ (inverse @ curve)

    def _weights(self) -> np.ndarray:
        """Of 1, x and each `|x - knot|**3`, for a value of 1 at each knot in turn."""
        places = (self.knots - self.knots[0]) / np.ptp(self.knots)
        line, count = np.vander(places, 2, increasing=True), len(places)
        system = np.block([[line, abs(places[:, None] - places) ** 3], [np.zeros((2, 2)), line.T]])
        return np.linalg.solve(system, np.eye(count + 2, count))

    def _shapes(self, pre: np.ndarray) -> np.ndarray:
        """Curves, smaller as they are rougher, with mean and average slope zero.

        Their mean squares add up to 1.
        """
        basis, step = self.basis(pre, np), 1e-4 * np.ptp(self.knots)
        rise = self.basis(pre + step, np) - self.basis(pre - step, np)
        free = linalg.null_space([basis.mean(axis=0), 5e3 * rise.mean(axis=0)])
        # Changes of slope between knots, which lets the curve bend most where the scores lie.
        slopes = np.diff(free, axis=0) / np.diff(self.knots)[:, None]
        bends, values = np.diff(slopes, axis=0), basis @ free
        roughness, directions = linalg.eigh(bends.T @ bends, values.T @ values)
        shapes = free @ directions / roughness**_SMOOTHNESS
        return shapes / np.sqrt(np.square(basis @ shapes).sum(axis=1).mean())


def _values(z: Any, middle: Any, scale: Any, shapes: Any, _: Any) -> Any:
    return shapes @ (scale * (middle + z))


def _coordinates(values: Any, middle: Any, scale: Any, _: Any, inverse: Any) -> Any:
    return inverse @ values / scale - middle


def _labels(knots: np.ndarray) -> list[str]:
    """As short as keeps them apart."""
    options = ([f"{knot:.{digits}g}" for knot in knots] for digits in range(4, 18))
    return next(labels for labels in options if len(set(labels)) == len(knots))
