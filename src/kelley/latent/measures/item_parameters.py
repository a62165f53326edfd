"""Read a table of published item parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import fold, listing, show
from kelley.latent.measures.item_columns import STEP, read_columns

BINARY_KINDS = ("rasch", "2pl", "3pl")
KINDS = (*BINARY_KINDS, "graded", "pcm", "gpcm")
_COMMON_SLOPE = {"rasch": "2pl", "pcm": "gpcm"}
_SIGNS = {"b-d": -1, "b+d": 1}
_INTERCEPT_STEMS = ("d", "intercept", "easiness")
# Published values are rounded, so two forms of one parameter agree only this closely.
_ROUNDING = 0.02


class FixedItem(NamedTuple):
    """One item's parameters, with the scaling constant already in the slope."""

    a: float
    c: float
    steps: tuple[float, ...]


def read_parameters(
    parameters: Any, scaling: float | None, steps: str | None, kinds: Mapping[str, str]
) -> dict[str, FixedItem]:
    """Return the parameters of those items in ``kinds`` that the table lists."""
    sign = _SIGNS.get(str(steps).replace(" ", ""))
    if steps is not None and sign is None:
        raise ValueError(f'`steps` must be "b - d" or "b + d", not {steps!r}.')
    if parameters is None:
        if steps is not None:
            raise ValueError("`steps` describes a table of `parameters`, and none was given.")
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
    table = read_columns(table)
    if sign:
        _check_offsets(table, kinds)
    fixed = {}
    for item, cells in zip(table.index, table.to_numpy().tolist(), strict=True):
        row = {name: cell for name, cell in zip(table, cells, strict=True) if not np.isnan(cell)}
        kind = kinds[item]
        try:
            slope = scaling * _slope(row, kind, scaling)
            difficulties = _steps(_without_intercepts(row, kind, scaling, sign), kind, sign)
            fixed[item] = FixedItem(slope, _guessing(row, kind), difficulties)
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


def _check_offsets(table: pd.DataFrame, kinds: Mapping[str, str]) -> None:
    """Refuse a table whose steps `steps=` would misread. Only all its rows together show that."""
    numbers = {name: int(step[2]) for name in table if (step := STEP.fullmatch(name))}
    offsets = table[sorted(filter(numbers.get, numbers), key=numbers.__getitem__)]
    is_ordinal = np.array([kinds[item] not in BINARY_KINDS for item in table.index])
    if "b" not in table or not numbers or offsets[table["b"].notna()].isna().all(axis=None):
        # A binary subset of a mixed table has the columns, and nothing in them.
        if "b" in table and numbers and not is_ordinal.any():
            return
        raise ValueError(
            "`steps` says how to combine a location `b` with steps `d1`, `d2`, ..., and no item in "
            "`parameters` has both. Add the columns that are lacking, or leave `steps` out."
        )
    ordinal = offsets[(offsets.count(axis=1) > 1) & is_ordinal]
    if ordinal.empty:
        return
    means, locations = ordinal.mean(axis=1), table["b"][ordinal.index]
    if np.allclose(means, locations, 0, _ROUNDING) and not np.allclose(means, 0, 0, _ROUNDING):
        raise ValueError(
            "In `parameters`, each item's steps average to its location, so they include it "
            "already. Name them `b1`, `b2`, ..., blank those items' `b`, and leave `steps` out."
        )
    if ordinal.notna().all(axis=None) and (padded := ordinal.iloc[:, -1] == 0).any():
        raise ValueError(
            f"In `parameters`, the last step of {listing(ordinal.index[padded])} is 0, which would "
            "add a category if it only fills the row. If so, make it blank. If it is a real step, "
            "write 1e-9."
        )
    if 0 not in numbers.values() and (ordinal.iloc[:, 0] == 0).all():
        raise ValueError(
            "In `parameters`, every first step is 0, as if it stood for the lowest category. If "
            "so, number the steps from `d0`. If they are real steps, add a column `d0` of zeros."
        )


def _numbered(row: Mapping[str, float]) -> dict[str, list[float]]:
    """Return the steps under each stem, from the first to the last."""
    found: dict[str, list[float]] = {}
    steps = sorted((step[1], int(step[2])) for step in map(STEP.fullmatch, row) if step)
    for stem, number in steps:
        if number == 0:
            if row[f"{stem}0"] != 0:
                raise ValueError(
                    f"has {stem}0 = {row[f'{stem}0']:g}, but step 0 stands for the lowest category "
                    "and must be 0. If it is the first real step, number the steps from 1."
                )
        elif number == len(values := found.setdefault(stem, [])) + 1:
            values.append(row[f"{stem}{number}"])
        else:
            raise ValueError(
                f"has `{stem}{number}` but `{stem}{len(values) + 1}` is blank. Fill it in."
            )
    return found


def _without_intercepts(
    row: dict[str, float], kind: str, scaling: float, sign: int | None
) -> dict[str, float]:
    """Remove intercepts that only repeat the difficulties, and refuse those that replace them."""
    numbered = _numbered(row)
    difficulties = numbered.get("b", [row["b"]] if "b" in row else [])
    stem = next((stem for stem in _INTERCEPT_STEMS if stem in numbered), None)
    intercepts = numbered[stem] if stem else [row["d"]] if "d" in row else []
    if intercepts and not difficulties:
        formula = "b = -d / a" if kind in BINARY_KINDS else "b_k = -d_k / a"
        if kind in ("pcm", "gpcm"):
            formula = "b_k = -(d_k - d_(k-1)) / a, with d_0 = 0"
        raise ValueError(
            f"has `{f'{stem}1' if stem else 'd'}` and no `b`. If that is an intercept, as in "
            f"a * ability + d, convert it by {formula}, and use scaling=1. If it is an offset "
            "from a location, add the location as `b`, and pass `steps=`."
        )
    gaps = np.diff(intercepts, prepend=0) if kind in ("pcm", "gpcm") else np.array(intercepts)
    implied = -gaps / row.get("a", 1.0)
    is_comparable = len(implied) == len(difficulties) and not (sign and stem)
    if is_comparable and np.allclose(implied, difficulties, 0.01, _ROUNDING):
        repeats = [f"{stem}{at + 1}" for at in range(len(implied))] if stem else ["d"]
        row = {name: cell for name, cell in row.items() if name not in repeats}
    # Some agencies list the scaling constant as D.
    if row.get("d", scaling) != scaling:
        raise ValueError(
            f"has d = {row['d']:g} beside its difficulty. If that is the constant D, pass it as "
            "`scaling`. If it is an upper asymptote, name it `u`, and if a step, `d1`. An "
            "intercept would equal -a * b."
        )
    return row


def _steps(row: dict[str, float], kind: str, sign: int | None) -> tuple[float, ...]:
    numbered = _numbered(row)
    if len(numbered) > 1:
        raise ValueError(
            f"has two sets of steps, {listing(f'{stem}1' for stem in numbered)}. Keep one: either "
            "`b1`, `b2`, ... with `b` blank, or `b` and its offsets with `steps=`."
        )
    stem, steps = next(iter(numbered.items()), ("b", []))
    if kind in BINARY_KINDS and "b" in row and not any(steps):
        steps = []  # Mixed tables may fill a binary item's row with zeros.
    if kind in BINARY_KINDS and len(steps) > 1:
        raise ValueError(
            "has more than one step, so it is not binary. Give it the kind 'gpcm', 'pcm' or "
            "'graded' that the table's source names, in a mapping by item."
        )
    if "b" in row:
        if steps and sign is None:
            raise ValueError(
                f"has both a location `b` and steps such as `{stem}1`. Say how they combine, as "
                """the table's source does: steps="b - d" (NAEP, TIMSS) or steps="b + d" """
                "(ConQuest, TAM, Winsteps). If the steps include the location already, name them "
                "`b1`, `b2`, ... and blank this item's `b`."
            )
        steps = [row["b"] + (sign or 0) * offset for offset in steps or [0]]
    elif not steps:
        wanted = "difficulty `b`" if kind in BINARY_KINDS else "steps `b1`, `b2`, ..."
        raise ValueError(f"has no {wanted}. Fill it in, or drop its row to estimate the item.")
    elif sign or stem != "b":
        raise ValueError(
            f"has steps such as `{stem}1` and no location `b`. If they are offsets, fill it in and "
            "pass `steps=`. If they are on the ability scale already, give every item's steps "
            "that way, as `b1`, `b2`, ..., without `steps=`."
        )
    if kind == "graded" and (np.diff(steps) <= 0).any():
        raise ValueError(
            f"has the thresholds {listing(steps)}, which must increase. "
            + ("Check the sign in `steps=`. " if sign else "")
            + "If the table's source calls it a partial credit item, give it the kind 'gpcm'."
        )
    return tuple(steps)


def _slope(row: dict[str, float], kind: str, scaling: float) -> float:
    if row.get("scaling", scaling) != scaling:
        raise ValueError(f"has the scaling constant {row['scaling']:g}, but scaling={scaling:g}.")
    if "a" not in row and kind not in _COMMON_SLOPE:
        raise ValueError("has no slope `a`. Fill it in, or drop its row to estimate the item.")
    slope = row.get("a", 1.0)
    if slope > 0:
        return slope
    remedy = "Remove the item from the columns."
    # A guessing floor would become a ceiling, which no kind has.
    if slope < 0 and not row.get("c"):
        remedy = (
            "If the item is reverse-keyed, change the sign of `a` alone, put any steps in reverse "
            "order, and list its codes in reverse in `categories=`."
        )
    raise ValueError(f"has a = {slope:g}, and a slope must be positive. {remedy}")


def _guessing(row: dict[str, float], kind: str) -> float:
    if row.get("u", 1) != 1:
        raise ValueError(f"has the upper asymptote u = {row['u']:g}. Only u = 1 is supported.")
    if kind == "3pl" and "c" not in row:
        raise ValueError("has no guessing parameter `c`. Fill it in, or give it the kind '2pl'.")
    guessing = row.get("c", 0.0)
    if not 0 <= guessing < 1:
        raise ValueError(f"has c = {guessing:g}. Give a probability, at least 0 and below 1.")
    if guessing and kind != "3pl":
        raise ValueError(f"has c = {guessing:g}. Give it the kind '3pl', in a mapping by item.")
    return guessing


def _check_common_slopes(fixed: Mapping[str, FixedItem], kinds: Mapping[str, str]) -> None:
    for kind, freer in _COMMON_SLOPE.items():
        items = [item for item in fixed if kinds[item] == kind]
        for item in items[1:]:
            if not np.isclose(fixed[item].a, fixed[items[0]].a):
                raise ValueError(
                    f"In `parameters`, the {kind} items {show(items[0])} and {show(item)} have "
                    f"different slopes `a`. Give them the kind {freer!r}."
                )
