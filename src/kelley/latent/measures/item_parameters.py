"""Read a table of published item parameters."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import fold, listing, show

BINARY_KINDS = ("rasch", "2pl", "3pl")
KINDS = (*BINARY_KINDS, "graded", "pcm", "gpcm")
_COMMON_SLOPE = {"rasch": "2pl", "pcm": "gpcm"}
_STEP = re.compile(r"b[1-9][0-9]*")
_INTERCEPT = re.compile(r"(d|intercept|easiness)[_.]?[0-9]*")


class FixedItem(NamedTuple):
    """One item's parameters, with the scaling constant already in the slope."""

    a: float
    c: float
    steps: tuple[float, ...]


def read_parameters(
    parameters: Any, scaling: float | None, kinds: Mapping[str, str]
) -> dict[str, FixedItem]:
    """Return the parameters of those items in ``kinds`` that the table lists."""
    if parameters is None:
        if scaling not in (None, 1):
            raise ValueError(
                f"scaling={scaling!r} describes a table of `parameters`, and none was given. "
                "Leave it out: estimated slopes are on the logistic scale."
            )
        return {}
    table = _match_items(frames.as_pandas(parameters, "parameters"), kinds)
    if scaling is None or isinstance(scaling, bool) or scaling not in (1, 1.7, 1.702):
        raise ValueError(
            f"`parameters` needs scaling=1, 1.7 or 1.702, not {scaling!r}: the constant D in "
            "logistic(D * a * (ability - b)). The table's source says which it used."
        )
    table = table.set_axis([fold(name) for name in table.columns], axis=1)
    cells = {}
    for name in table.columns:
        if name in ("a", "b", "c", "g", "u") or _STEP.fullmatch(name) or _INTERCEPT.fullmatch(name):
            try:
                cells[name] = frames.numbers(table, name, allow_missing=True)
            except ValueError as error:
                raise ValueError(f"In `parameters`: {error}") from None
    fixed = {}
    for position, item in enumerate(table.index):
        row = {name: float(values[position]) for name, values in cells.items()}
        row = {name: value for name, value in row.items() if not np.isnan(value)}
        kind = kinds[item]
        try:
            steps = _steps(row, kind)
            fixed[item] = FixedItem(scaling * _slope(row, kind), _guessing(row, kind), steps)
        except ValueError as error:
            raise ValueError(f"In `parameters`, the {kind} item {show(item)} {error}") from None
    _check_common_slopes(fixed, kinds)
    return fixed


def _match_items(table: pd.DataFrame, items: Mapping[str, str]) -> pd.DataFrame:
    key = next((name for name in table.columns if fold(name) == "item"), None)
    given = table.index if key is None else frames.column(table, key)
    labels = pd.Index([str(label) for label in given])
    unlisted = {fold(item): item for item in items if item not in labels}
    for label in labels:
        if label not in items and fold(label) in unlisted:
            raise ValueError(
                f"`parameters` lists {show(label)} but the column is "
                f"{show(unlisted[fold(label)])}. Spell them alike."
            )
    table = table.set_axis(labels).loc[labels.isin(list(items))]
    if len(table) == 0:
        raise ValueError(
            f"`parameters` matches no item: its rows are {listing(labels, 3) or 'missing'} and the "
            f"items are {listing(items, 3)}. Index it by item name, or give it an `item` column."
        )
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()].unique()
        raise ValueError(f"`parameters` lists {listing(repeated)} twice. Keep one row per item.")
    return table


def _steps(row: dict[str, float], kind: str) -> tuple[float, ...]:
    numbered = {int(name[1:]): value for name, value in row.items() if _STEP.fullmatch(name)}
    intercepts = [name for name in row if _INTERCEPT.fullmatch(name)]
    if intercepts and not numbered and not ("b" in row and kind in BINARY_KINDS):
        raise ValueError(_conversion(intercepts[0], kind, "b" in row))
    if not numbered:
        if "b" not in row:
            wanted = "difficulty `b`" if kind in BINARY_KINDS else "steps `b1`, `b2`, ..."
            raise ValueError(f"has no {wanted}. Fill it in, or drop its row to estimate the item.")
        return (row["b"],)
    for step in range(1, max(numbered)):
        if step not in numbered:
            raise ValueError(f"has `b{max(numbered)}` but `b{step}` is blank. Fill it in.")
    steps = tuple(numbered[step] for step in sorted(numbered))
    if kind in BINARY_KINDS and (len(steps) > 1 or row.get("b", steps[0]) != steps[0]):
        raise ValueError(
            "has more than one difficulty. Keep only `b`, or give it the kind 'graded', 'pcm' or "
            "'gpcm'."
        )
    if kind == "graded" and (np.diff(steps) <= 0).any():
        raise ValueError(
            f"has the thresholds {listing(steps)}, which must increase. If they are partial "
            "credit steps, give it the kind 'gpcm'."
        )
    return steps


def _conversion(name: str, kind: str, has_location: bool) -> str:
    if has_location:
        return f"has a location `b` and offsets such as `{name}`. Convert them by b_k = b - d_k."
    if kind in BINARY_KINDS:
        formula = "b = -d / a"
    else:
        formula = "b_k = -d_k / a" if kind == "graded" else "b_k = -(d_k - d_(k-1)) / a, d_0 = 0"
    return (
        f"has the intercept `{name}` in place of a difficulty. If its logit is a * ability + d, "
        f"convert it by {formula}."
    )


def _slope(row: dict[str, float], kind: str) -> float:
    if "a" not in row and kind not in _COMMON_SLOPE:
        raise ValueError("has no slope `a`. Fill it in, or drop its row to estimate the item.")
    slope = row.get("a", 1.0)
    if slope <= 0:
        raise ValueError(
            f"has a = {slope:g}, and a slope must be positive. If the item is reverse-keyed, "
            "change the sign and list its codes in reverse in `categories=`."
        )
    return slope


def _guessing(row: dict[str, float], kind: str) -> float:
    # mirt calls the asymptotes g and u. Ignoring either would change the curve without a word.
    if row.get("u", 1) != 1:
        raise ValueError(f"has the upper asymptote u = {row['u']:g}. Only u = 1 is supported.")
    if "c" not in row and row.get("g", 0) != 0:
        raise ValueError("has `g` but no `c`. If that is its guessing parameter, rename it `c`.")
    if kind == "3pl" and "c" not in row:
        raise ValueError("has no guessing parameter `c`. Fill it in, or give it the kind '2pl'.")
    guessing = row.get("c", 0.0)
    if not 0 <= guessing < 1:
        raise ValueError(f"has c = {guessing:g}. Give a probability, at least 0 and below 1.")
    if guessing and kind != "3pl":
        raise ValueError(f"has c = {guessing:g}. Give it the kind '3pl', or set c to 0.")
    return guessing


def _check_common_slopes(fixed: Mapping[str, FixedItem], kinds: Mapping[str, str]) -> None:
    for kind, freer in _COMMON_SLOPE.items():
        items = [item for item in fixed if kinds[item] == kind]
        for item in items[1:]:
            if not np.isclose(fixed[item].a, fixed[items[0]].a):
                raise ValueError(
                    f"In `parameters`, the {kind} items {show(items[0])} and {show(item)} have "
                    f"different slopes `a`. Give them one slope, or the kind {freer!r}."
                )
