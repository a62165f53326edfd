"""Which rows of some arrays are equal."""

import numpy as np
import pandas as pd


def row_codes(*arrays: np.ndarray) -> np.ndarray:
    """Number the distinct rows of arrays set side by side. Blanks equal each other."""
    codes, count = np.zeros(len(arrays[0]), np.int64), 1
    for array in arrays:
        for column in as_matrix(array).T:
            level, levels = pd.factorize(column, use_na_sentinel=False)
            if count * len(levels) >= 2**62:
                codes, seen = pd.factorize(codes)
                count = len(seen)
                if count == len(codes):
                    return codes
            codes, count = codes * len(levels) + level, count * len(levels)
    return pd.factorize(codes)[0]


def first_of(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row, and which distinct row every row is."""
    codes = row_codes(*arrays)
    first = np.empty(codes.max(initial=-1) + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first, codes


def as_matrix(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), int(np.prod(array.shape[1:])))
