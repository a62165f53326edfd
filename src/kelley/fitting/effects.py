"""Coordinates in which group effects are nearly independent of each other and of the rest.

Each grouping's effects are centred and scaled by their posterior given everything before them,
under a quadratic approximation to the log-likelihood (Kleppe 2019). The map's Jacobian is exact,
so a poor approximation slows the sampler and never changes the posterior.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable
from scipy import sparse

from kelley.graph.effects import effects_in
from kelley.graph.kernel_ops import ConditionalEffectsOp
from kelley.graph.precomputed import shared
from kelley.graph.record import UNIT_OF_ROW


@dataclass(eq=False)
class Block:
    """One grouping's effects in all of a model's predictors, by level and column."""

    shape: tuple[int, int]
    start: int
    """How many effects come before it."""
    units: sparse.csr_array
    """Which units' log-likelihoods each level enters."""
    root: TensorVariable
    coordinates: TensorVariable
    earlier: tuple[np.ndarray, np.ndarray]
    """The pairs of its effects and earlier blocks' that share a unit."""
    arrays: dict[str, np.ndarray]
    """The approximation, linear in the other parameters and in earlier blocks' effects.

    It is filled in place. While it is zero, `z` is the coordinates.
    """
    z: Any = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.shape[0] * self.shape[1])


class EffectCoordinates:
    """Blocks run from the grouping with the fewest levels to that with the most."""

    def __init__(
        self, model: pm.Model, named: Mapping[str, Any], others: Sequence[Any], size: int
    ) -> None:
        """`named` gives the value variables as graphs of the `others`, `size` numbers in all."""
        parts = {model.rvs_to_values[x].name: effects_in(x) for x in model.free_RVs}
        every = [(name, part) for name, own in parts.items() for part in own]
        given = {x: named[x.name] for x in model.value_vars if x.name in named}
        roots = model.replace_rvs_by_values([part.root for _, part in every])
        roots = graph_replace(roots, given, strict=False)
        levels = {part.grouping: len(part.places) for _, part in every}
        unit_of_row = model[UNIT_OF_ROW].get_value().astype(np.int64)
        flat = pt.concatenate([x.ravel() for x in others]) if others else pt.zeros(0)

        self.blocks, self.log_jacobian = list[Block](), 0.0
        before, pieces = list[TensorVariable](), {}
        for grouping in sorted(levels, key=levels.__getitem__):
            own = [at for at, (_, part) in enumerate(every) if part.grouping == grouping]
            ends = np.cumsum([0, *(every[at][1].places.shape[1] for at in own)]).tolist()
            root = pt.zeros((ends[-1], ends[-1]))
            for at, low, high in zip(own, ends[:-1], ends[1:], strict=True):
                root = root[low:high, low:high].set(roots[at])
            shape = levels[grouping], ends[-1]
            block = self._block(shape, every[own[0]][1].codes, unit_of_row, root, size)
            self._map(block, flat, before)
            before.append((block.z @ root.T).ravel())
            for at, low, high in zip(own, ends[:-1], ends[1:], strict=True):
                pieces[every[at][0], grouping] = block.z[:, low:high].ravel()
        self.values = {
            name: pt.concatenate([pieces[name, part.grouping] for part in own])
            for name, own in parts.items()
            if own
        }
        """The effects' value variables by name, as graphs of all the coordinates."""

    def _block(
        self, shape: tuple[int, int], codes: np.ndarray, units: np.ndarray, root: Any, size: int
    ) -> Block:
        is_used, (levels, width) = (codes >= 0) & (units >= 0), shape
        cells = np.ones(is_used.sum()), (codes[is_used], units[is_used])
        incidence = sparse.csr_array(cells, (levels, units.max() + 1))
        overlaps = [
            sparse.kron(incidence @ x.units.T, np.ones((width, x.shape[1])), "csr")
            for x in self.blocks
        ]
        earlier = sparse.hstack([sparse.csr_array((levels * width, 0)), *overlaps]).nonzero()
        arrays = {
            "peak": np.zeros(levels * width),
            "peak_slopes": np.zeros((size, levels * width)),
            "factor": np.zeros(levels * width**2),
            "factor_slopes": np.zeros((size, levels * width**2)),
            "on_earlier": np.zeros(len(earlier[0])),
        }
        start = self.blocks[-1].span.stop if self.blocks else 0
        coordinates = pt.dmatrix(f"effects_{len(self.blocks)}")
        self.blocks.append(Block(shape, start, incidence, root, coordinates, earlier, arrays))
        return self.blocks[-1]

    def _map(self, block: Block, others: TensorVariable, before: Sequence[Any]) -> None:
        arrays = {name: shared(array) for name, array in block.arrays.items()}
        block.arrays = {name: x.get_value(borrow=True) for name, x in arrays.items()}
        peak, factor = (arrays[x] + others @ arrays[f"{x}_slopes"] for x in ("peak", "factor"))
        if before:
            own, earlier = (shared(at.astype(np.int64)) for at in block.earlier)
            peak = peak[own].inc(-arrays["on_earlier"] * pt.concatenate(before)[earlier])
        width = block.shape[1]
        block.z, log_jacobian = ConditionalEffectsOp()(
            block.coordinates, peak.reshape((-1, width)), block.root, factor.reshape((-1, width**2))
        )
        self.log_jacobian += log_jacobian


def effect_names(model: pm.Model) -> list[str]:
    """The value variables of a model's group effects."""
    return [model.rvs_to_values[x].name for x in model.free_RVs if effects_in(x)]
