"""People's item log-likelihoods at blocks of eight nodes, and their gradients.

A table holds one block for every packed row. Each is filled once, and everyone who needs it is
served while it is in the nearest cache. Results go in tiles of eight nodes by eight people.

Nodes are `origin + base * 2**level * (8 * block + element)`. A key is a level and a block in one
number, so that consecutive blocks have consecutive keys.
"""

import math
from typing import NamedTuple

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import helper, inlined
from kelley.kernels.curves import Test, add_item_gradients, fill_cells
from kelley.kernels.packing import Packed
from kelley.kernels.simd import WIDTH, Floats, load, store

TILE = WIDTH**2
FARTHEST_BLOCK = 2.0**42
_KEYS_PER_LEVEL = 4 * FARTHEST_BLOCK


class Grid(NamedTuple):
    origin: float
    base: float
    test: Test
    packed: Packed


class Windows(NamedTuple):
    """Person `i` covers the keys `begins[i]` to `ends[i] - 1`, from `places[i]` in the tiles."""

    begins: np.ndarray
    ends: np.ndarray
    places: np.ndarray


@inlined
def aligned(size: int) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    array = np.empty(size + WIDTH)
    skipped = (-(np.int64(array.ctypes.data) >> 3)) & (WIDTH - 1)
    return array[skipped : skipped + size]


@inlined
def set_windows(
    windows: Windows, start: int, level: Floats, block: Floats, blocks: Floats, place: Floats
) -> None:
    """For the eight people from `start`, whose first tile is at `place`."""
    key = level * _KEYS_PER_LEVEL + block
    store(windows.begins, start, key)
    store(windows.ends, start, key + blocks)
    store(windows.places, start, place + WIDTH * simd.positions())


@helper
def look_up(grid: Grid, windows: Windows, size: int) -> np.ndarray:
    """Tiles of item log-likelihoods, `size` numbers in all; minus infinity outside `windows`."""
    left, right, first_entry, entries = grid.packed
    cells = len(grid.test[0]) + len(grid.test[1])
    tiles = aligned(size)
    for at in range(0, size, WIDTH):
        store(tiles, at, simd.full(-math.inf if cells else 0.0))
    if cells == 0:
        return tiles
    table, visits = aligned(WIDTH * (cells + len(left))), np.empty((2, len(first_entry)), np.uint64)
    key = _next_key(windows, -math.inf)
    while key < math.inf:
        fill_cells(table, np.int64(0), _nodes(grid, key), grid.test)
        for pair in range(len(left)):
            both = load(table, WIDTH * left[pair]) + load(table, WIDTH * right[pair])
            store(table, WIDTH * (cells + pair), both)
        for visit in range(_list_visits(windows, key, visits)):
            person, height = visits[0, visit], simd.full(0.0)
            for entry in _own_entries(first_entry, person):
                height += load(table, WIDTH * entries[entry])
            store(tiles, visits[1, visit], height)
        key = _next_key(windows, key + 1)
    for at in range(0, size, TILE):
        simd.transpose(tiles, at)
    return tiles


@helper
def add_gradients(gradients: tuple, grid: Grid, windows: Windows, weights: np.ndarray) -> None:
    """Add the gradient of `sum(weights * look_up(...))`. The tiles of `weights` are spent."""
    left, right, first_entry, entries = grid.packed
    cells = len(grid.test[0]) + len(grid.test[1])
    masses, visits = (
        aligned(WIDTH * (cells + len(left))),
        np.empty((2, len(first_entry)), np.uint64),
    )
    for at in range(0, len(weights), TILE):
        simd.transpose(weights, at)
    key = _next_key(windows, -math.inf)
    while key < math.inf:
        for at in range(len(masses)):
            masses[at] = 0.0
        for visit in range(_list_visits(windows, key, visits)):
            weight = load(weights, visits[1, visit])
            for entry in _own_entries(first_entry, visits[0, visit]):
                at = WIDTH * entries[entry]
                store(masses, at, load(masses, at) + weight)
        for pair in range(len(left) - 1, -1, -1):
            mass = load(masses, WIDTH * (cells + pair))
            for at in (WIDTH * left[pair], WIDTH * right[pair]):
                store(masses, at, load(masses, at) + mass)
        add_item_gradients(gradients, masses, _nodes(grid, key), grid.test)
        key = _next_key(windows, key + 1)


@inlined
def _own_entries(first_entry: np.ndarray, person: int) -> range:
    # Unsigned, which spares Numba's check for an index from the end.
    return range(np.uint64(first_entry[person]), np.uint64(first_entry[person + np.uint64(1)]))


@inlined
def _nodes(grid: Grid, key: float) -> Floats:
    level = math.floor(key / _KEYS_PER_LEVEL + 0.5)
    block = key - level * _KEYS_PER_LEVEL
    return grid.origin + (simd.positions() + WIDTH * block) * (grid.base * (1 << level))


@helper
def _next_key(windows: Windows, least: float) -> float:
    found = simd.full(math.inf)
    for start in range(0, len(windows.begins), WIDTH):
        key = simd.maximum(load(windows.begins, start), least)
        key = simd.where_above(load(windows.ends, start), key, key, math.inf)
        found = simd.minimum(key, found)
    return simd.smallest(found)


@helper
def _list_visits(windows: Windows, key: float, visits: np.ndarray) -> int:
    """Fill in the people who cover `key`, and their places in the tiles. Gives their number."""
    begins, ends, places = windows
    people, count = visits.shape[1] - 1, np.uint64(0)
    for start in range(0, people, WIDTH):
        if not simd.any_above(
            simd.minimum(load(ends, start), key + 1), simd.maximum(load(begins, start), key)
        ):
            continue
        for person in range(np.uint64(start), np.uint64(min(start + WIDTH, people))):
            visits[0, count] = person
            visits[1, count] = np.int64(places[person] + TILE * (key - begins[person]))
            count += np.uint64((begins[person] <= key) & (key < ends[person]))
    return int(count)
