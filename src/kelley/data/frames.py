"""Read a user's frame, and its columns as checked arrays."""

import contextlib
import difflib
import re
import sys
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf(?:inity)?)")
LARGEST_COUNT = 1e15
"""A little further on, floats no longer hold every whole number."""
_NOT_A_NUMBER = (
    "expected a number. Recode it as one, such as 1200.5, or as a blank if the value is missing"
)
_TRUST = "kelley_trust"
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}


def read_frame(data: Any, *, keep_empty: bool = False, trust: Any = ()) -> pd.DataFrame:
    """Return a new pandas frame with the index and order of a pandas or polars one.

    Rows that are blank in every column are left out unless ``keep_empty``. ``trust`` names the
    columns whose outlying values are real, which `trusted` gives back.
    """
    frame = as_pandas(data, "data")
    if len(frame) == 0:
        raise ValueError("`data` has no rows. Check the filter or the file that it came from.")
    frame.attrs = {_TRUST: _check_trust(frame, trust)}
    if keep_empty or frame.shape[1] == 0:
        return frame
    empty = np.arange(len(frame))
    for position in range(frame.shape[1]):
        empty = empty[blanks(frame.iloc[:, position].iloc[empty])]
        if empty.size == 0:
            return frame
    if empty.size == len(frame):
        raise ValueError("`data` has no rows with a value: every cell is blank.")
    return frame.iloc[np.delete(np.arange(len(frame)), empty)]


def holds_only(data: Any, columns: Iterable[Any]) -> bool:
    """In a frame of nothing but the values to model, an empty row is still a person or unit."""
    return set(map(str, getattr(data, "columns", ()))) <= set(map(str, columns))


def _check_trust(frame: pd.DataFrame, trust: Any) -> list[str]:
    if trust is None:
        return []
    is_one = not types.is_list_like(trust) or (isinstance(trust, tuple) and trust in list(frame))
    names = [trust] if is_one else list(trust)
    for name in names:
        try:
            column(frame, column_key(frame, name) if isinstance(name, str) else name)
        except (TypeError, ValueError) as error:
            raise type(error)(f"`trust` takes a list of columns. {error}") from None
    return list(dict.fromkeys(map(str, names)))


def trusted(frame: pd.DataFrame) -> list[str]:
    """Return the names, as text, that `read_frame` was told to trust."""
    return list(frame.attrs.get(_TRUST, ()))


def as_pandas(data: Any, argument: str) -> pd.DataFrame:
    """Return a pandas or polars frame as a pandas frame that can be changed freely."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    polars = sys.modules.get("polars")
    if polars is None or not isinstance(data, polars.DataFrame):
        remedy = "Call its .collect()" if hasattr(data, "collect") else "Make one with pd.DataFrame"
        raise TypeError(
            f"`{argument}` must be a pandas or polars DataFrame, not {type(data).__name__}. "
            f"{remedy}."
        )
    frame = data.cast({polars.Int128: polars.String}).to_pandas()
    # Categories come in order of appearance, on which a reference level must not depend.
    for name in data.select(polars.col(polars.Categorical)).columns:
        frame[name] = frame[name].astype(str).astype("category")
    return frame


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """Return one column, or raise an error that suggests the nearest name."""
    if not types.is_hashable(name):
        raise TypeError(f"Expected the name of one column, not a {type(name).__name__}.")
    if name not in frame.columns:
        guess = nearest(name, frame.columns)
        hint = "" if guess is None else f" Did you mean {show(guess)}?"
        raise ValueError(
            f"The data have no column {show(name)}.{hint} The columns are {listing(frame.columns)}."
        )
    series = frame[name]
    if isinstance(series, pd.DataFrame):
        raise ValueError(
            f"The data have {series.shape[1]} columns named {show(name)}. Keep only one."
        )
    return series


def column_key(frame: pd.DataFrame, name: str) -> Hashable:
    """Return the column that a name written as text means; `2020` may be the integer 2020."""
    if name in frame.columns:
        return name
    return next((key for key in frame.columns if str(key) == name), name)


def numbers(
    frame: pd.DataFrame,
    name: Hashable,
    *,
    allow_missing: bool = False,
    allow_infinite: bool = False,
) -> np.ndarray:
    """Return a column as a new float64 array, with NaN for blanks."""
    series = column(frame, name)
    if is_temporal(series):
        raise ValueError(
            f"Column {show(name)} holds dates or durations, not numbers. Convert it to a number "
            "in the unit you want, such as days since the start."
        )
    values, unreadable = parse_numbers(series)
    refuse_rows(frame, unreadable, name, series, _NOT_A_NUMBER)
    if not allow_infinite:
        refuse_rows(
            frame, np.isinf(values), name, values, "expected a finite number. Correct or drop it"
        )
    if not allow_missing:
        refuse_blanks(frame, np.isnan(values), name)
    return values


def flags(frame: pd.DataFrame, name: Hashable, *, allow_missing: bool = False) -> np.ndarray:
    """Return a column of 0/1 or booleans as float64."""
    series = column(frame, name)
    values, unreadable = parse_numbers(series)
    refuse_rows(frame, unreadable, name, series, _NOT_A_FLAG)
    if not allow_missing:
        refuse_blanks(frame, np.isnan(values), name)
    return check_flags(values, frame, name)


def counts(frame: pd.DataFrame, name: Hashable, *, allow_missing: bool = False) -> np.ndarray:
    """Return a column of non-negative whole numbers as float64."""
    return check_counts(numbers(frame, name, allow_missing=allow_missing), frame, name)


_NOT_A_FLAG = "expected 0 or 1 (or False or True). Recode it, with blanks for missing values"


def check_flags(values: np.ndarray, frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """Return ``values`` if each is 0, 1 or NaN."""
    refuse_rows(frame, (values != 0) & (values != 1) & ~np.isnan(values), name, values, _NOT_A_FLAG)
    return values


def check_counts(values: np.ndarray, frame: pd.DataFrame, name: Hashable) -> np.ndarray:
    """Return ``values`` if each is a non-negative whole number or NaN."""
    bad = (values < 0) | (values > np.floor(values)) | np.isinf(values)
    problem = "expected a count, a whole number from 0 up. Correct it, or blank it if it is a code"
    refuse_rows(frame, bad, name, values, problem)
    problem = f"a count cannot be over {LARGEST_COUNT:g}. Correct it, or blank it if it is a code"
    refuse_rows(frame, values > LARGEST_COUNT, name, values, problem)
    return values


def groups(frame: pd.DataFrame, name: Hashable) -> tuple[np.ndarray, pd.Index]:
    """Return each row's int64 code and the sorted labels that the codes index.

    A categorical column sorts in its declared order. Labels that no row has are left out.
    """
    series = column(frame, name)
    refuse_blanks(frame, blanks(series), name)
    if is_single(series):
        problem = (
            "single precision cannot tell labels this long apart, so some may have merged. Store "
            "them as text or integers at the source"
        )
        refuse_rows(frame, np.abs(series.to_numpy(np.float64)) >= 2**24, name, series, problem)
    try:
        _check_tuples(series)
        codes, found = pd.factorize(series, sort=True)
    except TypeError:
        odd = next((cell for cell in series if not types.is_scalar(cell)), series.iloc[0])
        raise TypeError(
            f"Column {show(name)} holds values that cannot be sorted as labels, such as "
            f"{show(odd)}. Convert them to text."
        ) from None
    labels = pd.Index(np.asarray(found, dtype=object), tupleize_cols=False).infer_objects()
    if types.is_string_dtype(labels.dtype):
        folded = labels.astype(str).str.normalize("NFKC").str.strip().str.rstrip(".").str.casefold()
        repeated = folded.duplicated()
        if repeated.any():
            first, second = labels[folded == folded[repeated.argmax()]][:2]
            raise ValueError(
                f"Column {show(name)} has the labels {show(first)} and {show(second)}, which "
                "differ only in case, outer spaces, a final period, Unicode form or type. Spell "
                "them alike (for the form, with .str.normalize('NFKC')), or rename one."
            )
    return codes.astype(np.int64, copy=False), labels


def match_labels(fitted: pd.Index, labels: pd.Index, name: Any) -> np.ndarray:
    """Return each label's place among the fitted ones, or -1. A slip never passes for a new one."""
    places = fitted.get_indexer(labels)
    if (places < 0).any():
        spelt = {fold(label): label for label in fitted}
        for label in labels[places < 0]:
            if fold(label) in spelt:
                raise ValueError(
                    f"Column {show(name)} has {show(label)}, but the fit has "
                    f"{show(spelt[fold(label)])}. Give them the same type and spelling."
                )
    return places


def _check_tuples(series: pd.Series) -> None:
    """pandas would sort text among tuples as if it were a tuple of letters."""
    if series.dtype == object and types.infer_dtype(series).startswith("mixed"):
        lengths = {len(cell) if isinstance(cell, tuple) else None for cell in series}
        if len(lengths) > 1:
            raise TypeError("Tuples are mixed with other labels.")


def refuse_rows(
    frame: pd.DataFrame, bad: np.ndarray, name: Hashable, values: Any, problem: str
) -> None:
    """Raise a ValueError about the first row marked ``bad``, if there is one.

    ``problem`` follows a colon, as in "Column 'n' has -1 in row 7: <problem>."
    """
    bad = np.asarray(bad, dtype=bool)
    if not bad.any():
        return
    first, others = int(bad.argmax()), int(bad.sum()) - 1
    value = values.iloc[first] if isinstance(values, pd.Series) else values[first]
    found = "is blank" if types.is_scalar(value) and pd.isna(value) else f"has {show(value)}"
    more = f" (and {others:,} other row{'s' * (others > 1)})" if others else ""
    raise ValueError(
        f"Column {show(name)} {found} in row {show(frame.index[first])}{more}: "
        f"{problem.rstrip('.')}."
    )


def refuse_blanks(frame: pd.DataFrame, blank: np.ndarray, name: Hashable) -> None:
    """Raise a ValueError about the first blank row, if there is one."""
    refuse_rows(
        frame,
        blank,
        name,
        np.broadcast_to(np.nan, len(frame)),
        "it cannot have missing values. Fill them in or drop those rows",
    )


def blanks(series: pd.Series) -> np.ndarray:
    """Mark missing values, and strings that hold only spaces."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.append(blanks(pd.Series(series.cat.categories)), True)[series.cat.codes]
    if types.is_float_dtype(series.dtype):
        # Arrow and nullable floats can hold NaN as well as their own missing value.
        return np.isnan(series.to_numpy(np.float64, na_value=np.nan))
    missing = series.isna().to_numpy()
    if series.dtype.kind in "iubmM":
        return missing
    return missing | series.astype(str).str.strip().eq("").to_numpy(bool, na_value=False)


def is_temporal(series: pd.Series) -> bool:
    """Say whether a column holds dates, times, periods or durations."""
    if series.dtype.kind in "mM" or isinstance(series.dtype, pd.PeriodDtype):
        return True
    return types.infer_dtype(series) in {"date", "datetime", "time", "timedelta", "period"}


def is_single(series: pd.Series) -> bool:
    """Say whether a column is float32, as Stata stores numbers by default."""
    return series.dtype.kind == "f" and getattr(series.dtype, "itemsize", 8) == 4


def parse_numbers(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a column as a new float64 array, and a mask of the cells that are not numbers."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        values, unreadable = parse_numbers(pd.Series(series.cat.categories))
        codes = series.cat.codes.to_numpy()
        return np.append(values, np.nan)[codes], np.append(unreadable, False)[codes]
    if series.dtype.kind in "fiub" or (
        series.dtype == object and types.infer_dtype(series) in _NUMERIC_OBJECTS
    ):
        # An integer too long for a float goes on as text, which reads as infinity.
        with contextlib.suppress(OverflowError):
            values = series.to_numpy(np.float64, na_value=np.nan, copy=True)
            return values, np.zeros(len(series), dtype=bool)
    if series.dtype == object:
        cells = (int(cell) if types.is_bool(cell) else cell for cell in series)
        series = pd.Series(np.fromiter(cells, object, len(series)), dtype=object)
    codes, distinct = pd.factorize(series.astype(str).mask(series.isna()))
    text = distinct.str.strip()
    readable = np.asarray(text.str.fullmatch(NUMBER.pattern), dtype=bool)
    values = np.full(len(text) + 1, np.nan)
    values[:-1][readable] = text[readable].to_numpy(object).astype(np.float64)
    return values[codes], np.append(~readable & (text != ""), False)[codes]


def fold(label: Any) -> str:
    """Return a label without its case and outer spaces, in one Unicode form."""
    if isinstance(label, tuple):
        return ", ".join(map(fold, label))
    return unicodedata.normalize("NFKC", str(label)).strip().casefold()


def nearest(name: Any, candidates: Iterable[Any]) -> Any:
    """Return the candidate that ``name`` most likely misspells, or None."""
    folded = {fold(candidate): candidate for candidate in candidates}
    matches = difflib.get_close_matches(fold(name), folded, n=1)
    return folded[matches[0]] if matches else None


def show(value: Any) -> str:
    """Write a value for a message as the user would type it."""
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, float | np.floating) and -1e15 < float(value) < 1e15 and value % 1 == 0:
        return str(int(value))
    return str(value)


def listing(values: Iterable[Any], limit: int = 10) -> str:
    """Write the first few values for a message."""
    values = list(values)
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(show, values[:limit])) + more
