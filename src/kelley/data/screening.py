"""Look for numbers that read well but are not data: totals, missing-value codes, absurd sizes."""

import re
import warnings
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import listing, show

LARGEST, SMALLEST = 1e30, 1e-30
"""Gradients hold a column's scale to the sixth power, which must stay within double precision."""

_SUMMARY = re.compile(r"(?:grand |overall )?(?:totals?|sum|mean|average|overall|all)\W*")
_FOOTER = 5
# 97, 98 and 99, with any number of nines in front.
_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 2, 3)]


def measurements(frame: pd.DataFrame, name: Hashable, *, allow_missing: bool = False) -> np.ndarray:
    """Return a column that a model will use, as `frames.numbers` does, and screen it."""
    values = frames.numbers(frame, name, allow_missing=allow_missing)
    refuse_extremes(frame, values, name)
    _refuse_summary_rows(frame, values, name)
    if str(name) not in frames.trusted(frame):
        _warn_of_codes(values[~np.isnan(values)], name)
    return values


def refuse_extremes(frame: pd.DataFrame, values: np.ndarray, name: Hashable) -> None:
    """Refuse a finite value that is too large, or a column that is too small throughout."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    largest = sizes.max(initial=0)
    if largest > LARGEST:
        problem = (
            f"the limit is {LARGEST:g}. If it is a code for a missing value, make it blank. "
            "Otherwise rescale the column"
        )
        frames.refuse_rows(frame, sizes > LARGEST, name, values, problem)
    if 0 < largest < SMALLEST:
        problem = f"no value reaches {SMALLEST:g}, which is too small to work with. Rescale it"
        frames.refuse_rows(frame, sizes > 0, name, values, problem)


def _refuse_summary_rows(frame: pd.DataFrame, values: np.ndarray, name: Hashable) -> None:
    row = _row_of_totals(frame, values)
    if row is None:
        row = _labelled_footer(frame, values)
    if row is not None:
        raise ValueError(
            f"Row {show(frame.index[row])} looks like a row of totals or means: its {show(name)}, "
            f"{show(values[row])}, summarises the other rows. Drop it."
        )


def _row_of_totals(frame: pd.DataFrame, values: np.ndarray) -> int | None:
    """A row that is the sum of the rest. Small counts do that by chance, so they need more."""
    filled = np.where(np.isnan(values), 0, values)
    if np.count_nonzero(filled) < 3:
        return None
    row = int(np.abs(filled).argmax())
    if abs(filled.sum() / filled[row] - 2) > 1e-6 or not _is_sum(filled, row):
        return None
    if _is_labelled(frame, row) or (np.count_nonzero(filled) > 20 and abs(filled[row]) > 200):
        return row
    columns = (frames.parse_numbers(series)[0] for _, series in frame.items())
    totals = {x[row] for x in columns if np.count_nonzero(x > 0) > 5 and _is_sum(x, row)}
    return row if len(totals) > 1 else None


def _is_sum(values: np.ndarray, row: int) -> bool:
    with np.errstate(all="ignore"):
        rest, own = np.nan_to_num(np.delete(values, row)), values[row]
        is_equal = abs(rest.sum() - own) < 1e-6 * abs(own)
    return bool(is_equal and np.abs(rest).max() < 0.99 * abs(own))


def _labelled_footer(frame: pd.DataFrame, values: np.ndarray) -> int | None:
    """One of the last rows that is called a total or mean, and is that of the rows above."""
    start = max(len(values) - _FOOTER, 3)
    above = values[:start][~np.isnan(values[:start])]
    if len(above) < 3 or not np.ptp(above):
        return None
    total, count = float(above.sum()), len(above)
    for row in map(int, start + np.flatnonzero(~np.isnan(values[start:]))):
        # Means are often saved as they were displayed.
        summaries = [total, *(round(total / count, digits) for digits in range(16))]
        if np.isclose(values[row], summaries, 1e-6, 0).any() and _is_labelled(frame, row):
            return row
        total, count = total + float(values[row]), count + 1
    return None


def _is_labelled(frame: pd.DataFrame, row: int) -> bool:
    """Whether this row alone has a label such as "Total". Many rows may be "average"."""
    for at, label in enumerate([*frame.iloc[row], frame.index[row]]):
        if isinstance(label, str) and _SUMMARY.fullmatch(frames.fold(label)):
            labels = frame.iloc[:, at] if at < frame.shape[1] else frame.index
            if (labels.astype(str) == label).sum() == 1:
                return True
    return False


def _warn_of_codes(values: np.ndarray, name: Hashable) -> None:
    """Only a warning, since a true 999 is possible."""
    if codes := _distant_nines(values) or _small_negatives(values):
        warnings.warn(
            f"Column {show(name)} has {listing(codes)}, far from its other values, which looks "
            "like a code for a missing value. It is being used as a number. If it is a code, make "
            f"it blank, as in data.replace({{{show(name)}: [{listing(codes)}]}}, float('nan')).",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def _distant_nines(values: np.ndarray) -> list[float]:
    """Values such as 99 or -999 that lie further from the rest than half the rest's range."""
    ends = np.abs([values.min(initial=0), values.max(initial=0)])
    if not np.isin(ends, _NINES).any():
        return []
    is_code = np.isin(np.abs(values), _NINES)
    rest, codes = values[~is_code], values[is_code]
    if len(rest) < 5:
        return []
    codes = codes[np.maximum(codes - rest.max(), rest.min() - codes) > np.ptp(rest) / 2]
    # One 99 is too often the top of a skewed column.
    is_chance = len(codes) == 1 and 0 < codes[0] < 100 and rest.max() > 20
    return [] if is_chance else np.unique(codes).tolist()


def _small_negatives(values: np.ndarray) -> list[float]:
    """Repeated whole numbers below zero, among amounts that do not run on into them."""
    if values.min(initial=0) > -1:
        return []
    codes, rest = values[values < 0], values[values >= 0]
    if len(codes) < 2 or len(rest) < 10 or (codes % 1).any():
        return []
    codes, tally = np.unique(codes, return_counts=True)
    if not ((codes >= -9) | np.isin(-codes, _NINES)).all() or len(np.unique(rest)) < 5:
        return []
    is_fractional = np.mean(rest % 1 > 0) > 0.5
    starts_at_one = rest.min() == 1 and np.count_nonzero(rest == 1) >= 5
    # A tail that merely crosses zero is thinner below it than just above.
    is_spike = tally.max() > 2 + 2 * np.count_nonzero((rest > 0) & (rest <= -codes[0]))
    return codes.tolist() if is_fractional or starts_at_one or is_spike else []
