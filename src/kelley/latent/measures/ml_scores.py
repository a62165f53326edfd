"""Maximum likelihood scores, the textbook stand-in for a latent."""

import numpy as np

from kelley.kernels.curves import Test, log_probabilities
from kelley.kernels.packing import chosen_cells

_NODES = 401
_CHUNK = 8192


def ml_scores(responses: np.ndarray, test: Test) -> np.ndarray:
    """Each person's ML score, NaN for someone who answered nothing.

    A likelihood can rise for ever, so scores are held between those whose expected total is half
    a point above chance and half a point below perfect.
    """
    slopes, steps, guessing, first_step, _ = test
    low, high = np.quantile(steps, [0.02, 0.98]) + 7 / np.median(slopes) * np.array([-1, 1])
    grid = np.linspace(low, high, _NODES)
    logp = log_probabilities(grid, *test)[0].T
    counts = np.diff(first_step)
    expected = expected_scores(grid, test).T

    scores = np.full(len(responses), np.nan)
    for start in range(0, len(responses), _CHUNK):
        chunk = responses[start : start + _CHUNK]
        answered = (~np.isnan(chunk)).astype(float)
        totals = answered @ expected
        least, most = (
            _crossing(totals, target)
            for target in (answered @ guessing + 0.5, answered @ counts - 0.5)
        )
        position = np.clip(
            _peak(chosen_cells(chunk, first_step) @ logp), np.minimum(least, most), most
        )
        own = low + position * (grid[1] - grid[0])
        scores[start : start + _CHUNK] = np.where(answered.any(axis=1), own, np.nan)
    return scores


def expected_scores(theta: np.ndarray, test: Test) -> np.ndarray:
    """The mean category, counted from 0, of each item (columns) at each value of the latent."""
    first_step = test[3]
    category = np.concatenate([np.arange(count + 1) for count in np.diff(first_step)])
    first_cell = first_step[:-1] + np.arange(len(first_step) - 1)
    return np.add.reduceat(
        np.exp(log_probabilities(theta, *test)[0]) * category, first_cell, axis=1
    )


def _peak(heights: np.ndarray) -> np.ndarray:
    """Each row's highest point, by a parabola through three nodes."""
    best = heights.argmax(axis=1)
    middle = np.clip(best, 1, _NODES - 2)
    left, centre, right = (heights[np.arange(len(best)), middle + side] for side in (-1, 0, 1))
    bend = np.minimum(left + right - 2 * centre, -1e-300)
    return np.where(best == middle, middle + 0.5 * (left - right) / bend, best)


def _crossing(rising: np.ndarray, targets: np.ndarray) -> np.ndarray:
    below = np.clip((rising < targets[:, None]).sum(axis=1) - 1, 0, _NODES - 2)
    left, right = (rising[np.arange(len(below)), below + side] for side in (0, 1))
    return below + np.clip((targets - left) / np.maximum(right - left, 1e-100), 0, 1)
