"""Recognise the columns of a published item table, whatever its agency calls them."""

import re

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import fold, show

STEP = re.compile(r"([a-z]+)([0-9]+)")
"""A step's column, as `read_columns` names it: a stem such as b, d or tau, and a number."""

_ROLES = {
    "a": r"a[ij1]?|slope|alpha|disc|discrim|discrimination|dscrmn",
    "b": r"b[ij]?|loc|location|diff|difficulty|dffclt|beta|delta",
    "c": r"c[ij]?|g|guess|(pseudo)?guessing|gussng|lowerasymptote",
    "u": r"u|upperasymptote",
    "d": r"d|intercept|easiness",
    "scaling": r"scaling(constant|factor)?",
}
_STEP_STEMS = r"b|d[ij]?|tau(cat)?|step|thresh|threshold|delta|beta|intercept|easiness"
_DESCRIPTIVE = re.compile(
    r"(.*[^a-z])?(s\.?e|sd|std|stderr|err|error|var|ci|n|p|prop|pct|unnamed)([^a-z].*)?"
    r"|se[a-z]?[0-9]*|[a-z][0-9]*se"
)
_SUSPECT = re.compile(
    r"slope|discrim|diffic|location|thresh|step|tau|guess|asympt|intercept|loading|slip|xsi"
    r"|^a[0-9]$"
)


def read_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the parameters as numbers, in columns named by `_ROLES` or as `STEP`s."""
    found: dict[str, np.ndarray] = {}
    headers: dict[str, str] = {}
    words = {header: _word(header) for header in table.columns}
    for header, word in words.items():
        cells = frames.column(table, header)
        is_prose = cells.notna().any() and cells.dropna().astype(str).str.match("[A-Za-z]{2}").all()
        if _DESCRIPTIVE.fullmatch(fold(header)) or (is_prose and len(word) > 2):
            continue
        if (role := _role(word)) is None:
            step = STEP.fullmatch(word)
            if _SUSPECT.search(word) or (step and f"{step[1]}1" in words.values()):
                _refuse_unknown(header, cells)
            continue
        try:
            values = frames.numbers(table, header, allow_missing=True)
        except ValueError as error:
            raise ValueError(f"In `parameters`: {error}") from None
        earlier = found.get(role, values)
        if (np.abs(values - earlier) > 0).any():
            raise ValueError(
                f"In `parameters`, {show(headers[role])} and {show(header)} both name the "
                f"parameter `{role}`, and they differ. Drop the one that is not that parameter."
            )
        found[role], headers[role] = np.where(np.isnan(values), earlier, values), header
    return pd.DataFrame(found, index=table.index)


def _word(header: object) -> str:
    """Reduce "Step 1 (dj1)" to step1, and "IRT_a_param" to a."""
    bare = re.sub(r"(?<=.)\(.*[a-z].*\)|[^a-z0-9]", "", fold(header))
    return re.sub(r"^(item|irt|param(eter)?|par)|param(eter)?$|est(imate)?$", "", bare)


def _role(word: str) -> str | None:
    if (step := STEP.fullmatch(word)) and re.fullmatch(_STEP_STEMS, step[1]):
        return f"{step[1]}{int(step[2])}"
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, word)), None)


def _refuse_unknown(header: object, cells: pd.Series) -> None:
    values, unreadable = frames.parse_numbers(cells)
    # Counts and flags, such as a booklet's, describe an item.
    if unreadable.any() or ((values < 0) | (values > np.floor(values))).any():
        raise ValueError(
            f"In `parameters`, the column {show(header)} looks like a parameter, but not one that "
            "is known. Name a slope `a`, a location `b` and a guessing parameter `c`. Name steps "
            "`b1`, `b2`, ..., or `d1`, `d2`, ... with `steps=` if they are offsets from `b`. Drop "
            "the column only if it has no part in the item's curve."
        )
