"""Digests that show whether two frames have their rows in the same order."""

import hashlib
from collections.abc import Hashable, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from kelley.data import frames

# Text is ten times as slow as numbers, and a few columns tell as much as a thousand.
_MOST_TEXT, _MOST_KEYS = 50, 10


def digests(frame: pd.DataFrame) -> dict[str, str]:
    """From a digest of each column's name and values in any order, to one of their order."""
    return {content: order for _, content, order in column_digests(frame)}


def column_digests(frame: pd.DataFrame) -> Iterator[tuple[Hashable, str, str]]:
    """Each name with both digests, except for columns that look alike after any sort."""
    places, texts = pd.util.hash_array(np.arange(len(frame))) | 1, 0
    for name, series in frame.items():
        texts += (is_text := pd.api.types.is_string_dtype(series.dtype))
        if is_text and texts > _MOST_TEXT:
            continue
        cells = _hashed(series)
        if (cells != cells[0]).any() and not _counts_rows(series):
            content = f"{frames.fold(name)} {cells.sum()}".encode(errors="replace")
            yield name, hashlib.blake2b(content, digest_size=6).hexdigest(), f"{cells @ places:x}"


def keys(frame: pd.DataFrame) -> set[Hashable]:
    """Some columns in which no value repeats."""
    found = (
        name
        for name, series in frame.items()
        if all(pd.Index(_hashed(part)).is_unique for part in (series.iloc[:200], series))
    )
    return set(islice(found, _MOST_KEYS))


def _hashed(series: pd.Series) -> np.ndarray:
    """Equal numbers hash alike in any dtype, and so does equal text."""
    if series.dtype.kind in "fiub":
        values = series.to_numpy(np.float64, na_value=np.nan) + 0.0
        values[np.isnan(values)] = np.nan  # A NaN has many bit patterns.
        bits = values.view(np.uint64)
        bits ^= bits >> 32
        bits *= 0x9E3779B97F4A7C15
        return bits ^ (bits >> 29)
    try:
        codes, found = pd.factorize(series, use_na_sentinel=False)
        labels = pd.Series(np.asarray(found)).infer_objects()
        if labels.dtype.kind in "fiub":
            return _hashed(labels)[codes]
        text = labels.astype(str).to_numpy(object, na_value="")
        return pd.util.hash_array(text, categorize=False)[codes]
    except TypeError, ValueError, NotImplementedError:  # Lists, raw bytes and the like.
        return np.zeros(len(series), np.uint64)


def _counts_rows(series: pd.Series) -> bool:
    """Row numbers may have been assigned after a sort."""
    if series.dtype.kind not in "fiu":
        return False
    values = series.to_numpy(np.float64, na_value=np.nan)
    return np.array_equal(values[1:], values[:-1] + 1)
