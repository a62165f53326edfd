"""Several responses packed into one table row, so that a person costs a few look-ups."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kelley.data.distinct_rows import row_codes

_BLANK = -1


class Packed(NamedTuple):
    """A table's first rows are the cells. Each later row is the sum of two earlier ones."""

    left: np.ndarray
    right: np.ndarray
    first_entry: np.ndarray
    """Person `i` sums the rows `entries[first_entry[i]:first_entry[i + 1]]`."""
    entries: np.ndarray


def pack(responses: np.ndarray, first_step: np.ndarray) -> Packed:
    """Pack a person-by-item array of categories, NaN where blank."""
    people, items = responses.shape
    first_cell = first_step + np.arange(items + 1)
    # A larger table saves each person look-ups, but is rebuilt at every gradient.
    most_rows = int(np.clip(people // 60, 4, 48))
    by_item = np.ascontiguousarray(responses.T)
    is_blank = np.isnan(by_item)
    pairs: list[np.ndarray] = [np.empty((2, 0), np.int64)]
    turns, size, depth = pairs.copy(), int(first_cell[-1]), 0
    groups: list[np.ndarray] = []
    # Items of one booklet go together, so that a group is mostly all answered or all blank.
    for item in np.lexsort((is_blank.argmin(axis=1), row_codes(_as_words(is_blank)))):
        cells = np.where(is_blank[item], _BLANK, by_item[item] + first_cell[item]).astype(np.int64)
        if groups:
            group = groups[-1]
            both = (group != _BLANK) & (cells != _BLANK)
            new_row, joined = pd.factorize(group[both] * size + cells[both])
            merged = np.maximum(group, cells)
            merged[both] = size + new_row
            if len(pd.unique(merged)) <= most_rows:
                pairs.append(np.array(np.divmod(joined, size)))
                turns.append(np.array([np.arange(len(joined)), np.full(len(joined), depth)]))
                groups[-1], size, depth = merged, size + len(joined), depth + 1
                continue
        groups.append(cells)
        depth = 0
    rows = np.column_stack(groups) if groups else np.empty((people, 0), np.int64)
    is_used = rows != _BLANK
    # Groups take turns, so that summing one pair never waits on the pair before it.
    order = np.lexsort(np.concatenate(turns, axis=1))
    moved = np.append(np.arange(first_cell[-1]), first_cell[-1] + np.argsort(order))
    left, right = moved[np.concatenate(pairs, axis=1)[:, order]]
    return Packed(left, right, np.append(0, np.cumsum(is_used.sum(axis=1))), moved[rows[is_used]])


def chosen_cells(responses: np.ndarray, first_step: np.ndarray) -> sparse.csr_array:
    """A person-by-cell matrix with a 1 for each response."""
    person, item = np.nonzero(~np.isnan(responses))
    cells = first_step[item] + item + responses[person, item].astype(int)
    shape = (len(responses), first_step[-1] + responses.shape[1])
    return sparse.csr_array((np.ones(len(cells)), (person, cells)), shape)


def _as_words(is_blank: np.ndarray) -> np.ndarray:
    """Enough of each item's pattern of blanks to tell booklets apart."""
    sample = is_blank[:, :: max(1, is_blank.shape[1] // 256)]
    return np.packbits(sample, axis=1)
