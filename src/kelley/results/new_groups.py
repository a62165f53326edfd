"""The group effects of new rows: a fitted group keeps its own, and a new one's are drawn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from kelley.data import frames
from kelley.data.formulas import Context
from kelley.regression.groups import GroupEffects

type Arrays = Mapping[str, np.ndarray]
_SWEEPS_PER_DIRECTION, _STEP = 3, 0.3


class NewGroups:
    def __init__(
        self, fitted: Mapping[str, GroupEffects], frame: pd.DataFrame, context: Context
    ) -> None:
        """`fitted` is by prefix."""
        self.fitted = fitted
        self.effects = {
            prefix: replace(x, groups=x.groups.rebuild(frame, context))
            for prefix, x in fitted.items()
        }
        self.places = {
            prefix: [
                frames.match_labels(old.labels, new.labels, old.name)
                for old, new in zip(
                    x.groups.groupings, self.effects[prefix].groups.groupings, strict=True
                )
            ]
            for prefix, x in fitted.items()
        }
        """For each grouping, its levels' places among the fitted ones, or -1."""

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for x in self.effects.values() for name, array in x.arrays.items()}

    @cached_property
    def new_codes(self) -> list[np.ndarray]:
        """For each grouping that has new levels, each row's level if it is new, or else -1."""
        return [
            np.where(places[x.codes] < 0, x.codes, -1)
            for prefix, own in self.places.items()
            for places, x in zip(own, self.effects[prefix].groups.groupings, strict=True)
            if (places < 0).any()
        ]

    def draw(
        self,
        fitted: Arrays,
        rng: np.random.Generator,
        logp: Callable[[Arrays], np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """The effects, from a batch of the `fitted` ones with their SDs and correlations.

        `logp` gives what the new rows themselves show, by draw and row. The new groups' effects
        are then drawn given that, one direction at a time, from a normal that fits it there.
        """
        effects, directions = {}, []
        for prefix, own in self.effects.items():
            old, sds = fitted[own.name], fitted[f"{prefix}group_sd"]
            batch = old.shape[-2:]
            roots = own.roots(sds.reshape(-1, *batch), fitted.get(f"{prefix}group_corr"), np)
            flat = np.empty((np.prod(own.shape), *batch))
            for at, (places, root) in enumerate(zip(self.places[prefix], roots, strict=True)):
                flat[own.places[at]] = old.reshape(-1, *batch)[
                    self.fitted[prefix].places[at][places]
                ]
                new = own.places[at][places < 0]
                z = rng.standard_normal((*new.shape, *batch))
                flat[new] = np.einsum("ij...,lj...->li...", root, z)
                codes = own.groups.groupings[at].codes
                to_levels = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
                directions += [
                    (flat, new, root[:, k], z[:, k], to_levels[places < 0])
                    for k in range(len(root) * bool(len(new)))
                ]
            effects[own.name] = flat.reshape(*own.shape, *batch)
        if logp is None:
            return effects
        sweeps = 0
        # The normal is exact for scores. Otherwise it needs a few sweeps to find its place, and
        # directions that the rows do not tell apart need more.
        while sweeps < _SWEEPS_PER_DIRECTION * len(directions):
            directions = [x for x in directions if _redraw(*x, lambda: logp(effects), rng)]
            sweeps += 1
        return effects


def _redraw(
    flat: np.ndarray,
    new: np.ndarray,
    direction: np.ndarray,
    z: np.ndarray,
    to_levels: sparse.csr_array,
    logp: Callable[[], np.ndarray],
    rng: np.random.Generator,
) -> bool:
    """Move the `new` effects along one direction, in place. False if the rows ignore it."""
    heights = []
    for move in (-_STEP, _STEP, _STEP):
        flat[new] += move * direction
        heights.append((to_levels @ logp().T)[..., None])
    slope, information = differences(heights, _STEP)
    precision = 1 + np.maximum(information, 0)
    change = (slope - z) / precision + rng.standard_normal(z.shape) / np.sqrt(precision)
    flat[new] += (change - _STEP)[:, None] * direction
    z += change
    return bool(slope.any())


def differences(heights: Sequence[np.ndarray], step: float) -> tuple[np.ndarray, np.ndarray]:
    """The slope and information of a log-likelihood, from three evenly spaced values."""
    below, at, above = heights
    return (above - below) / (2 * step), (2 * at - above - below) / step**2
