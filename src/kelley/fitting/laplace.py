"""Settle the coordinates of group effects, and whiten the other parameters given them.

The log-likelihood's curvature comes from differences of its gradient. Levels that share no unit
are moved together, so nested groups of any number take one gradient for each of their terms.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from kelley.fitting.effects import Block
from kelley.fitting.target import Target
from kelley.fitting.whitening import MOST_PARAMETERS, Density, Whitening, climb, whiten

_ROUNDS, _LEAST_GAIN, _STEP, _RIDGE = 12, 0.5, 1e-4, 0.02
_MOST_GRADIENTS = 4000
type _Sparse = sparse.csr_array


class _Point(NamedTuple):
    """The other parameters, with each block's root there and its inverse."""

    others: np.ndarray
    roots: Sequence[np.ndarray]
    inverses: Sequence[np.ndarray]
    ridges: Sequence[np.ndarray]
    """A little of the prior's precision, which gives even a flat log-likelihood a peak."""


def whiten_with_effects(target: Target) -> Whitening:
    """Its `root` covers the leading parameters, and is empty where they have no useful mode."""
    blocks, signs = target.blocks, np.random.default_rng(0).choice([-1.0, 1.0], target.size)
    count = target.size - blocks[-1].span.stop
    others, z = target.start[:count], np.zeros(blocks[-1].span.stop)
    approximation, density = _Approximation(target), _averaged(target, signs[count:])
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            if not approximation.near(others, z) or not count:
                break
            height = density(others)[0]
            others = climb(density, Whitening(others, np.eye(count))).mode
            [z] = approximation.centres(others[None])
            if not density(others)[0] - height > _LEAST_GAIN:
                break
        rough = whiten(density, others) if 0 < count <= MOST_PARAMETERS else None
        point = np.append(others if rough is None else rough.mode, np.zeros(len(z)))
        if rough is None:
            return Whitening(point, np.empty((0, 0)))
        approximation.across(rough)
    # Crossed groupings trade their means with each other, which no one level shows.
    size = count + blocks[-1].start * _is_crossed(blocks)
    size = size if size <= MOST_PARAMETERS else count
    found = whiten(_averaged(target, signs[size:]), point[:size]) or rough
    return Whitening(np.append(found.mode, point[len(found.mode) :]), found.root)


def _averaged(target: Target, signs: np.ndarray) -> Density:
    """Over the last coordinates at plus and minus one, where they typically lie.

    At zero the residuals would be too small, and so would the mode of their SD.
    """

    def density(point: np.ndarray) -> tuple[float, np.ndarray]:
        (one, first), (other, second) = (target(np.append(point, x)) for x in (signs, -signs))
        return (one + other) / 2, (first + second)[: len(point)] / 2

    return density


def _is_crossed(blocks: Sequence[Block]) -> bool:
    return any(
        (np.diff((fine.units @ coarse.units.T).indptr) > 1).any()
        for coarse, fine in combinations(blocks, 2)
    )


class _Approximation:
    """Fills in the blocks' arrays. Effects are in their own units here, except where called `z`."""

    def __init__(self, target: Target) -> None:
        self.target, self.blocks = target, target.blocks
        self._roots = target.evaluator([block.root for block in self.blocks])
        self._z = target.evaluator([block.z.ravel() for block in self.blocks])
        self._moves = [_moves(self.blocks[at:]) for at in range(len(self.blocks))]

    def centres(self, others: np.ndarray) -> np.ndarray:
        """`z` at the coordinates' origin, for each row of other parameters."""
        return np.concatenate(self._z(self._padded(others)), axis=1)

    def near(self, others: np.ndarray, z: np.ndarray) -> bool:
        """Approximate at the effects' mode near `z`, with their curvature held as it is there."""
        self._clear()
        steps = np.diag(_STEP * np.maximum(np.abs(others), 1))
        points = self._points(others + np.vstack([0 * others, steps]))
        effects = self._times(points[0].roots, self._mode(others, z))
        lower = self._curvature(points[0], effects)
        centre, *moved = (self._eliminate(x, effects, lower) for x in points)
        return self._fill(others, centre, [np.subtract(x[0], centre[0]) for x in moved], steps)

    def across(self, posterior: Whitening) -> None:
        """Approximate over one posterior SD each way, with the curvature's change too."""
        others, steps = posterior.mode, posterior.root.T
        rows = others + np.vstack([0 * others, steps, -steps])
        moves = sum(len(own) * x.shape[1] for x, own in zip(self.blocks, self._moves, strict=True))
        if len(rows) * moves > _MOST_GRADIENTS:
            return
        points, centres = self._points(rows), self.centres(rows)
        saved, results = self._clear(), []
        for point, z in zip(points, centres, strict=True):
            effects = self._times(point.roots, z)
            results.append(self._eliminate(point, effects, self._curvature(point, effects)))
        changes = np.subtract(*np.split(np.array([x[0] for x in results[1:]]), 2)) / 2
        if not self._fill(others, results[0], changes, steps):
            for array, values in saved:
                array[...] = values

    def _points(self, others: np.ndarray) -> list[_Point]:
        roots = [np.nan_to_num(root) for root in self._roots(self._padded(others))]
        inverses = list(map(np.linalg.pinv, roots))
        ridges = [_RIDGE * inverse[0].T @ inverse[0] for inverse in inverses]
        return [
            _Point(row, [x[at] for x in roots], [x[at] for x in inverses], ridges)
            for at, row in enumerate(others)
        ]

    def _slope(self, point: _Point, effects: np.ndarray) -> np.ndarray:
        """Of the log-likelihood."""
        z = self._times(point.inverses, effects)
        gradient = self.target(np.append(point.others, z))[1][len(point.others) :] + z
        return self._times([inverse.T for inverse in point.inverses], gradient)

    def _curvature(self, point: _Point, effects: np.ndarray) -> _Sparse:
        """The log-likelihood's, within each level and with the later blocks."""
        base = self._slope(point, effects)
        cells = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        for block, root, own in zip(self.blocks, point.roots, self._moves, strict=True):
            for column, sd in enumerate(np.linalg.norm(root, axis=1)):
                for levels, reached, sources in own if sd > 0 else ():
                    shifted, first, width = effects.copy(), block.start + column, block.shape[1]
                    shifted[first + levels * width] += _STEP * sd
                    change = (base - self._slope(point, shifted))[reached] / (_STEP * sd)
                    cells.append((change, reached, first + sources * width))
        values, *places = map(np.concatenate, zip(*cells, strict=True))
        return sparse.csr_array((np.nan_to_num(values), tuple(places)), (len(effects),) * 2)

    def _eliminate(
        self, point: _Point, effects: np.ndarray, lower: _Sparse
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """From the last block to the first, each with the later ones integrated out.

        Gives their peaks and factors as one vector, and how the peaks move with earlier blocks.

        """
        slope, parts, crosses = self._slope(point, effects), list[np.ndarray](), list[np.ndarray]()
        for block, root, ridge in zip(
            self.blocks[::-1], point.roots[::-1], point.ridges[::-1], strict=True
        ):
            (levels, width), span, start = block.shape, block.span, block.start
            at = np.arange(span.start, span.stop).reshape(block.shape)
            within = lower[at.repeat(width, axis=1).ravel(), np.tile(at, width).ravel()]
            factor = _square_root(within.reshape(levels, width, width), ridge)
            information = factor @ factor.mT
            inverse = np.linalg.pinv(factor)
            variance = inverse.mT @ inverse
            peak = effects[span] + np.matvec(variance, slope[at]).ravel()
            if not start:
                break
            cross, product = lower[span, :start], root.T @ factor
            moving = sparse.csr_array(_diagonal(variance) @ cross)
            parts[:0] = peak + moving @ effects[:start], factor.ravel()
            crosses.insert(0, moving[block.earlier])
            covariance = root @ np.linalg.inv(np.eye(width) + product @ product.mT) @ root.T
            gain = cross.T @ _diagonal(covariance)
            pull = np.matvec(information, peak.reshape(block.shape))
            lower = sparse.csr_array(lower[:start, :start] - gain @ cross)
            slope = slope[:start] - gain @ pull.ravel() + cross.T @ effects[span]
        return np.concatenate([peak, factor.ravel(), *parts]), [np.empty(0), *crosses]

    def _fill(
        self, others: np.ndarray, centre: tuple[np.ndarray, list], changes: Any, steps: np.ndarray
    ) -> bool:
        """`changes` are those of `centre`'s vector over each row of `steps`."""
        slopes = np.linalg.solve(steps, np.reshape(changes, (len(steps), len(centre[0]))))
        values, start = centre[0] - others @ slopes, 0
        if not np.isfinite(values).all():
            return False
        for block, cross in zip(self.blocks, centre[1], strict=True):
            block.arrays["on_earlier"][:] = cross
            for name in ("peak", "factor"):
                span = slice(start, start := start + len(block.arrays[name]))
                block.arrays[name][:], block.arrays[f"{name}_slopes"][:] = (
                    values[span],
                    slopes[:, span],
                )
        return True

    def _clear(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Make the coordinates `z` itself. Gives each array with what it held."""
        saved = [(x, x.copy()) for block in self.blocks for x in block.arrays.values()]
        for array, _ in saved:
            array[...] = 0
        return saved

    def _padded(self, others: np.ndarray) -> np.ndarray:
        return np.hstack([others, np.zeros((len(others), self.blocks[-1].span.stop))])

    def _mode(self, others: np.ndarray, start: np.ndarray) -> np.ndarray:
        height = self.target(np.append(others, start))[0]

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            logp, gradient = self.target(np.append(others, z))
            return (height - logp if np.isfinite(logp) else 1e3 + abs(height)), -gradient[
                len(others) :
            ]

        best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 15})
        return best.x if best.fun <= 0 else start

    def _times(self, matrices: Sequence[np.ndarray], vector: np.ndarray) -> np.ndarray:
        """Each level's part of `vector`, times its block's matrix."""
        pairs = zip(self.blocks, matrices, strict=True)
        return np.concatenate([(vector[x.span].reshape(x.shape) @ m.T).ravel() for x, m in pairs])


def _moves(blocks: Sequence[Block]) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sets of the first block's levels that can move at once.

    With each come the effects of these blocks that the move reaches, and the level that does.
    """
    units = blocks[0].units
    reach = sparse.hstack([units @ x.units.T for x in blocks], "csr")
    conflicts, colours = sparse.csr_array(reach @ reach.T), np.zeros(units.shape[0], int)
    for level in np.flatnonzero(np.diff(conflicts.indptr) > 1):
        near = conflicts.indices[conflicts.indptr[level] : conflicts.indptr[level + 1]]
        colours[level] = np.bincount(colours[near[near < level]], minlength=level + 1).argmin()
    widths = np.concatenate([np.full(x.shape[0], x.shape[1]) for x in blocks])
    level_of = sparse.csr_array(
        (np.ones(widths.sum()), (np.arange(len(widths)).repeat(widths), np.arange(widths.sum())))
    )
    reach, moves = reach @ level_of, []
    for colour in range(colours.max() + 1):
        levels = np.flatnonzero(colours == colour)
        sources, reached = reach[levels].nonzero()
        moves.append((levels, blocks[0].start + reached, levels[sources]))
    return moves


def _square_root(information: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """A factor of each matrix, less any directions that curve the wrong way, plus the `ridge`.

    It is symmetric once the columns have like sizes, so it changes smoothly with the matrix.
    """
    sizes = np.sqrt(np.diag(ridge))
    sizes = np.where(sizes > 0, sizes, 1)[:, None]

    def power(matrices: np.ndarray, exponent: float) -> np.ndarray:
        values, vectors = np.linalg.eigh(matrices)
        return (vectors * np.maximum(values, 0)[:, None] ** exponent) @ vectors.mT

    positive = power((information + information.mT) / 2 / sizes / sizes.T, 1)
    return sizes * power(positive + ridge / sizes / sizes.T, 0.5)


def _diagonal(blocks: np.ndarray) -> sparse.bsr_array:
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))
