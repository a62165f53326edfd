"""Look for numbers that read well but are not data: totals, missing-value codes, absurd sizes."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from kelley.data import frames, strays
from kelley.data.frames import listing, show

LARGEST, SMALLEST = 1e30, 1e-30
"""Gradients hold a column's scale to the sixth power, which must stay within double precision."""

_SUMMARY = re.compile(r"(?:grand |overall )?(?:totals?|sum|mean|average|overall|all)\W*")
_FOOTER, _ROWS_NAMED = 5, 5


def measurements(frame: pd.DataFrame, name: Hashable, *, allow_missing: bool = False) -> np.ndarray:
    """Return a column that a model will use, as `frames.numbers` does, and screen it."""
    values = frames.numbers(frame, name, allow_missing=allow_missing)
    refuse_extremes(frame, values, name)
    is_trusted = str(name) in frames.trusted(frame)
    _refuse_summary_rows(frame, values, name, is_trusted)
    if not is_trusted:
        _refuse_strays(frame, values, name, allow_missing)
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


def _refuse_summary_rows(
    frame: pd.DataFrame, values: np.ndarray, name: Hashable, is_trusted: bool
) -> None:
    row = _row_of_totals(frame, values)
    if row is None:
        row = _labelled_footer(frame, values)
    if row is None:
        return
    is_certain = _is_labelled(frame, row)
    if is_certain or not is_trusted:
        otherwise = "" if is_certain else f", or if it is real, pass {_trusting(frame, name)}"
        raise ValueError(
            f"Row {show(frame.index[row])} looks like a row of totals or means: its {show(name)}, "
            f"{show(values[row])}, summarises the other rows. Drop it{otherwise}."
        )


def _trusting(frame: pd.DataFrame, name: Hashable) -> str:
    """The whole argument, so that copying it loses no column that is trusted already."""
    return f"trust={[*frames.trusted(frame), str(name)]}"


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
        # A published total includes the cells that were suppressed.
        is_over = values[row] > total > above.max() > 0 and np.isnan(values[:row]).any()
        is_summary = is_over or np.isclose(values[row], summaries, 1e-6, 0).any()
        if is_summary and _is_labelled(frame, row):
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


def _refuse_strays(
    frame: pd.DataFrame, values: np.ndarray, name: Hashable, allow_missing: bool
) -> None:
    if (found := strays.codes(values)).size:
        cause, remedy = "a code for a missing value", "make it blank"
    elif (found := strays.slips(values)).size:
        cause, remedy = "a typing slip or a code for a missing value", "correct it or make it blank"
    else:
        return
    is_stray = np.isin(values, found)
    rows, rest = frame.index[is_stray], values[~is_stray]
    more = f" and {len(rows) - _ROWS_NAMED:,} more" if len(rows) > _ROWS_NAMED else ""
    then = "" if allow_missing else ", and then fill in or drop the blank rows"
    raise ValueError(
        f"Column {show(name)} has {listing(found)} in row{'s' * (len(rows) > 1)} "
        f"{listing(rows[:_ROWS_NAMED])}{more}, while its other values run from "
        f"{np.nanmin(rest):g} to {np.nanmax(rest):g}. That looks like {cause}. If so, "
        f"{remedy}{then}. If it is real, pass {_trusting(frame, name)}."
    )
