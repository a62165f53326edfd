"""Settle the coordinates of group effects, and whiten the other parameters given them.

The log-likelihood's curvature comes from differences of its gradient. Levels that share no unit
are moved together, so nested groups of any number take one gradient for each of their terms.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import optimize, sparse

from kelley.fitting.effects import Block
from kelley.fitting.target import Target
from kelley.fitting.whitening import MOST_PARAMETERS, Density, Whitening, climb, whiten

_ROUNDS, _LEAST_GAIN, _STEP = 12, 0.5, 1e-4


def whiten_with_effects(target: Target) -> Whitening:
    """Its `root` covers the leading parameters, and is empty where they have no useful mode."""
    blocks = target.blocks
    count, signs = (
        target.size - blocks[-1].span.stop,
        np.random.default_rng(0).choice([-1.0, 1.0], target.size),
    )
    others, z = target.start[:count], np.zeros(blocks[-1].span.stop)
    curvature = _Curvature(target)
    with np.errstate(all="ignore"):
        density = _averaged(target, signs[count:])
        for _ in range(_ROUNDS):
            if not curvature.settle(others, z):
                break
            height = density(others)[0]
            others = climb(density, Whitening(others, np.eye(count))).mode if count else others
            z = curvature.centres(others)
            if not density(others)[0] - height > _LEAST_GAIN:
                break
    # Crossed groupings trade their means with each other, which no one level shows.
    size = count + blocks[-1].start * _is_crossed(blocks)
    size = size if size <= MOST_PARAMETERS else count
    point = np.append(others, np.zeros(len(z)))
    found = (
        whiten(_averaged(target, signs[size:]), point[:size])
        if 0 < size <= MOST_PARAMETERS
        else None
    )
    if found is None:
        return Whitening(point, np.empty((0, 0)))
    return Whitening(np.append(found.mode, point[size:]), found.root)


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


class _Curvature:
    def __init__(self, target: Target) -> None:
        self.target, self.blocks = target, target.blocks
        self._roots = target.evaluator([block.root for block in self.blocks])
        self._z = target.evaluator([block.z.ravel() for block in self.blocks])
        self._moves = [_moves(self.blocks[at:]) for at in range(len(self.blocks))]

    def centres(self, others: np.ndarray) -> np.ndarray:
        point = np.append(others, np.zeros(self.blocks[-1].span.stop))
        return np.concatenate(self._z(point[None]), axis=1)[0]

    def settle(self, others: np.ndarray, z: np.ndarray) -> bool:
        """Approximate at these parameters and the effects' mode near `z`, if that is finite."""
        for block in self.blocks:
            for array in block.arrays.values():
                array[...] = 0
        z, count = self._mode(others, z), len(others)
        steps = _STEP * np.maximum(np.abs(others), 1)
        moved = others + np.vstack([np.zeros(count), np.diag(steps)])
        roots = self._roots(np.hstack([moved, np.zeros((count + 1, len(z)))]))
        inverses = [np.linalg.pinv(np.nan_to_num(root)) for root in roots]
        effects = self._times([root[0] for root in roots], z)

        def slope(at: int, effects: np.ndarray) -> np.ndarray:
            """Of the log-likelihood, on the effects in their own units."""
            z = self._times([inverse[at] for inverse in inverses], effects)
            gradient = self.target(np.append(moved[at], z))[1][count:] + z
            return self._times([inverse[at].T for inverse in inverses], gradient)

        base, on_others = slope(0, effects), np.empty((len(z), count))
        for at, step in enumerate(steps):
            on_others[:, at] = (base - slope(at + 1, effects)) / step
        cells = []
        for block, root, moves in zip(self.blocks, roots, self._moves, strict=True):
            for column, sd in enumerate(np.linalg.norm(root[0], axis=1)):
                for levels, reached, sources in moves if sd > 0 else ():
                    shifted = effects.copy()
                    shifted[block.start + levels * block.shape[1] + column] += _STEP * sd
                    change = (base - slope(0, shifted))[reached] / (_STEP * sd)
                    cells.append((change, reached, block.start + sources * block.shape[1] + column))
        if not cells:
            return False
        values, *places = map(np.concatenate, zip(*cells, strict=True))
        if not (np.isfinite(values).all() and np.isfinite(on_others).all()):
            return False
        lower = sparse.csr_array((values, tuple(places)), (len(z), len(z)))
        self._eliminate(lower, on_others, base, others, effects, [root[0] for root in roots])
        return True

    def _eliminate(
        self,
        lower: sparse.csr_array,
        on_others: np.ndarray,
        slope: np.ndarray,
        others: np.ndarray,
        effects: np.ndarray,
        roots: Sequence[np.ndarray],
    ) -> None:
        """Fill in each block, from the last, and integrate it out of those before it."""
        for block, root in zip(self.blocks[::-1], roots[::-1], strict=True):
            (levels, width), span, start = block.shape, block.span, block.start
            at = np.arange(span.start, span.stop).reshape(block.shape)
            own = lower[at.repeat(width, axis=1).ravel(), np.tile(at, width).ravel()]
            information = _positive_part(own.reshape(levels, width, width), root)
            cross, here = lower[span, :start], effects[span].reshape(block.shape)
            pull = slope[span] + np.matvec(information, here).ravel()
            block.arrays["pull"][:] = pull + on_others[span] @ others + cross @ effects[:start]
            block.arrays["information"][:] = information.reshape(levels, -1)
            block.arrays["on_others"][:] = on_others[span]
            if not start:
                return
            block.arrays["on_earlier"][:] = cross[block.earlier]
            precision = np.eye(width) + root.T @ information @ root
            covariance = root @ np.linalg.inv(precision) @ root.T
            gain = cross.T @ sparse.bsr_array(
                (covariance, np.arange(levels), np.arange(levels + 1))
            )
            lower = sparse.csr_array(lower[:start, :start] - gain @ cross)
            on_others = on_others[:start] - gain @ on_others[span]
            slope = slope[:start] - gain @ pull + cross.T @ effects[span]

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


def _positive_part(information: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Symmetric, and without the directions in which the log-likelihood curves upwards."""
    sds = np.linalg.norm(root, axis=1)
    scales = np.outer(*[np.where(sds > 0, sds, 1)] * 2)
    values, vectors = np.linalg.eigh((information + information.mT) / 2 * scales)
    return (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT / scales
