"""Work over many posterior draws: several to an array, and on every core.

In a batch, a parameter's last two axes are the draws and a 1. It is then indexed as one draw would
be, and broadcasts against a value for each person to give an array of draws by people.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

# Enough to hide Python's share of the work, and little enough to stay in the processor's cache.
_CELLS = 2**15


def batches(chosen: np.ndarray, width: int) -> list[np.ndarray]:
    """The draws in runs, for work that has `width` values for each."""
    size = max(1, _CELLS // max(width, 1))
    return [chosen[start : start + size] for start in range(0, len(chosen), size)]


def as_batch(draws: np.ndarray) -> np.ndarray:
    """From a parameter whose first axis is the draws."""
    return np.moveaxis(draws, 0, -1)[..., None]


def in_threads[Result](work: Callable[..., Result], *arguments: Iterable) -> Iterator[Result]:
    """As `map`. Arguments are read in order and a few at a time, so they may be random numbers."""
    workers = joblib.cpu_count()
    with ThreadPoolExecutor(workers) as pool, threadpool_limits(1, "blas"):
        for jobs in itertools.batched(zip(*arguments, strict=True), 4 * workers, strict=False):
            yield from pool.map(work, *zip(*jobs, strict=True))
