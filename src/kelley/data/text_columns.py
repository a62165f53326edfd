"""Decide whether a covariate that is not stored as numbers holds numbers, groups or neither."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import fold, listing, show
from kelley.data.terms import Factor

# Such as 1,5 or $30 or 12%, which must be refused as numbers and never become levels.
_NUMBER_LIKE = re.compile(r"[-+<>('\u2212$€£.,\s]*\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[%€$£)\s]*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/]\d\d?[-/]\d{{1,4}}|(\d\d?\W?{_MONTH}|{_MONTH} \d\d?,?)\W?\d{{2,4}})([ t]\d.*)?"
)
# Not "none" or "other", which are usually answers.
_MISSING = re.compile(
    r"[-.?*]+|#?n[/.]?a\.?|nan|<na>|null|missing|unknown|refused|refusal|declined|dk"
    r"|(don\W?t|do not) know|no (answer|response)|not (stated|reported|available|applicable)"
    r"|prefer not to (say|answer)"
)
_MANY_LEVELS = 12


def is_numeric(series: pd.Series) -> bool:
    """Say whether a column is meant as numbers, even if some of its cells are not."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.categories.inferred_type == "boolean"
    # Dates go down the numeric path, which explains how to convert them.
    if series.dtype.kind in "fiub" or frames.is_temporal(series):
        return True
    tally = series.astype(str).value_counts(sort=False)
    like = np.array([bool(_NUMBER_LIKE.fullmatch(text)) for text in tally.index])
    is_mostly = like.mean() >= 0.5 or tally[like].sum() >= 0.3 * len(series)
    return bool(is_mostly) or pd.api.types.infer_dtype(series) == "boolean"


def check_groups(column: Factor, levels: pd.Index, codes: np.ndarray) -> None:
    """Question a bare column that is to become levels. Writing C(column) vouches for it."""
    name, keep = f"Column {show(column.expression)}", f"To keep every level, write C({column})."
    texts, sizes = [fold(level) for level in levels], np.bincount(codes)
    is_mixed = len({pd.api.types.is_number(level) for level in levels}) > 1
    if is_mixed or sum(bool(_NUMBER_LIKE.fullmatch(text)) for text in texts) > _MANY_LEVELS:
        raise ValueError(
            f"{name} is categorical, but holds numbers. For one slope, convert it to numbers (or "
            f"read it with convert_categoricals=False), and blank any missing values. {keep}"
        )
    alone = np.count_nonzero(sizes == 1)
    if len(levels) > _MANY_LEVELS and np.mean([bool(_DATE.fullmatch(x)) for x in texts]) > 0.9:
        warn(
            f"{name} holds dates as text, and each becomes a level. For a trend, convert them to a "
            f"number, such as days since the start. {keep}"
        )
    elif alone == len(codes) > 20:
        raise ValueError(f"{name} differs in every row, like an identifier. Leave it out.")
    elif alone > max(20, len(levels) / 2):
        warn(
            f"{name} has {alone:,} labels that only one row has, like free text or an identifier. "
            f"Such a row says nothing about the other terms. Merge them, or leave it out. {keep}"
        )
    elif markers := [level for level in levels if _MISSING.fullmatch(fold(level))]:
        warn(
            f"{name} has {listing(markers)}, which looks like a missing value but is being used as "
            f"a group. Fill in or drop those rows. {keep}"
        )


def warn(message: str) -> None:
    """Warn at the line of the user's call."""
    warnings.warn(message, UserWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
