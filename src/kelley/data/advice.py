"""Recognise the usual ways in which a file was misread, for error messages."""

import re
from typing import Any

import pandas as pd

_TITLE_ROWS = 20
_CELL_CAUSES = {
    r".*[0-9]\s*%": "Remove the percent signs, and divide by 100 if you want shares",
    r"[-+]?[1-9][0-9]{0,2},[0-9]{3}": (
        "Its comma may be a thousands separator or a decimal comma: read the file with "
        'thousands="," or decimal=","'
    ),
    r"[-+]?[0-9]*,[0-9]+(?:e[-+]?[0-9]+)?": 'For a decimal comma, read the file with decimal=","',
    r"[-+]?[0-9]{1,3}(?:[,.'\s][0-9]{3})+(?:[.,][0-9]+)?": (
        "For a thousands separator, read the file with `thousands=`, and `decimal=` if needed"
    ),
    r"-?[$€£].*[0-9]|.*[0-9]\s*[$€£]": "Remove the currency signs",
    r"yes|no|y|n|true|false": "Recode yes and no, or true and false, as 1 and 0",
    r"\.[a-z]?|[-\N{EN DASH}?*]+|n/?a|nan|null|none|missing|#.*": (
        "If it marks a missing value, make it blank, as `na_values=` does when reading a file"
    ),
}
_VALUE_LABELS = (
    "If it is a value label from Stata or SPSS, read the file with convert_categoricals=False, and "
    "make any codes for missing values blank"
)


def about_cell(cell: Any, series: pd.Series) -> str:
    """Say what to do about a cell that should have been a number."""
    text = str(cell).strip().casefold()
    is_labelled = isinstance(series.dtype, pd.CategoricalDtype)
    if str(cell) == str(series.name) and not is_labelled:
        return "The header is repeated among the rows. Drop those rows"
    for pattern, advice in _CELL_CAUSES.items():
        if re.fullmatch(pattern, text):
            return advice
    if is_labelled:
        return _VALUE_LABELS
    return "Write decimals with a point, and leave missing values blank"


def about_header(frame: pd.DataFrame, name: Any) -> str | None:
    """Say why a column is absent, if the frame shows that its file was misread."""
    wanted = str(name)
    for header in map(str, frame.columns):
        if header != wanted and header.lstrip("\ufeffï»¿").strip('"') == wanted:
            return (
                f"The header {header!r} starts with a byte-order mark or a quote. Read the file "
                'with encoding="utf-8-sig".'
            )
        if header != wanted and header.strip() == wanted:
            return f"Did you mean {header!r}? Strip the spaces from the headers."
        for separator in ";\t,|":
            if separator in header and wanted in (x.strip('" ') for x in header.split(separator)):
                return (
                    f"It is part of the header {header[:60]!r}, so the file was not split into "
                    f"columns. Read it with sep={separator!r}."
                )
    if not any(map(_is_placeholder, frame.columns)) and frame.shape[1] > 1:
        return None
    for label, *cells in frame.head(_TITLE_ROWS).itertuples(name=None):
        cells += label if isinstance(label, tuple) else [label]
        if any(isinstance(cell, str) and cell.strip() == wanted for cell in cells):
            return (
                "That name is in one of the first rows, so the file has a title above its header. "
                "Read it with `skiprows=` or `header=`."
            )
    return None


def _is_placeholder(header: Any) -> bool:
    return isinstance(header, int) or str(header).startswith("Unnamed: ")
