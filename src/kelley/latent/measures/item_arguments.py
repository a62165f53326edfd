"""Check the description of a set of items, before there are any data."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kelley.data.frames import NUMBER, fold, listing, nearest, show
from kelley.latent.measures.item_parameters import BINARY_KINDS, KINDS, FixedItem, read_parameters

type Code = int | float | str


@dataclass(frozen=True)
class ItemArguments:
    """The arguments of `Items` in one form each, keyed by the item's name as a string."""

    kinds: dict[str, str]
    fixed: dict[str, FixedItem]
    categories: dict[str, tuple[Code, ...]]
    missing: dict[Code, str]


def check_item_arguments(
    columns: Any,
    kind: Any = "2pl",
    parameters: Any = None,
    scaling: float | None = None,
    categories: Any = None,
    missing: Any = None,
    steps: str | None = None,
) -> ItemArguments:
    """Make every check of `Items`' arguments that needs no data."""
    kinds = _read_kinds(kind, _read_names(columns))
    fixed = read_parameters(parameters, scaling, steps, kinds)
    arguments = ItemArguments(
        kinds, fixed, _read_categories(categories, list(kinds)), _read_missing(missing)
    )
    if named := [code for code in arguments.missing if code in kinds and isinstance(code, str)]:
        raise ValueError(
            f"`missing` has the item {listing(named)} as a key, but its keys are response codes, "
            'which hold for every item, as in {9: "blank"}.'
        )
    for item, codes in arguments.categories.items():
        expected = len(codes)
        if item in fixed:
            expected = len(fixed[item].steps) + 1
            source = "by its row of `parameters`. Give that row all its steps"
        elif kinds[item] in BINARY_KINDS:
            expected, source = 2, f"as a {kinds[item]} item. Change its kind"
        if len(codes) != expected:
            raise ValueError(
                f"`categories` lists {len(codes)} codes for item {show(item)}, which has "
                f"{expected} {source}, or give `categories` as a mapping by item."
            )
        refuse_overlap(item, codes, arguments.missing)
    return arguments


def refuse_overlap(item: str, codes: Iterable[Code], missing: Mapping[Code, str]) -> None:
    """Refuse a code that is both a category and declared missing."""
    for code in codes:
        if code in missing:
            raise ValueError(
                f"The code {show(code)} is in `missing` and is also a category of item "
                f"{show(item)}. Remove it from one, listing the item's codes in `categories=`."
            )


def read_code(value: Any) -> Code | None:
    """Return a response code in one form, so that 1, 1.0, True and " 1" agree. None is blank."""
    if isinstance(value, str):
        value = value.strip()
        if not NUMBER.fullmatch(value):
            return value or None
    elif pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    elif not isinstance(value, Real | Decimal | np.bool_):
        return str(value)
    number = float(str(value) if type(value) is int else value)  # A huge int would overflow.
    if not math.isfinite(number):
        return str(number)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Set | Mapping)


def _read_names(columns: Any) -> list[str]:
    # An iterator would be used up by the first of the two indicators.
    listed = _is_list(columns) and hasattr(columns, "__len__")
    if not listed or len(getattr(columns, "shape", [0])) != 1:
        raise TypeError(
            f"`columns` must be a list of the items' column names, not {type(columns).__name__}."
        )
    names = [str(name) for name in columns]
    if not names:
        raise ValueError("`columns` is empty. List the column of each item.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"`columns` lists {listing(repeated)} more than once. Keep one of each.")
    return names


def _read_kinds(kind: Any, names: list[str]) -> dict[str, str]:
    if isinstance(kind, str):
        given = dict.fromkeys(names, kind)
    elif isinstance(kind, Mapping | pd.Series):
        given = {str(item): value for item, value in kind.items()}
    else:
        raise TypeError(
            f"`kind` must be one of {listing(KINDS)} or a mapping from item to kind, not "
            f"{type(kind).__name__}."
        )
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"`kind` has no entry for {listing(absent)}. Give every item a kind.")
    for name in names:
        if fold(given[name]) not in KINDS:
            where = "" if isinstance(kind, str) else f" for item {show(name)}"
            raise ValueError(f"Unknown `kind` {show(given[name])}{where}. Use {listing(KINDS)}.")
    return {name: fold(given[name]) for name in names}


def _read_categories(categories: Any, names: list[str]) -> dict[str, tuple[Code, ...]]:
    if categories is None:
        return {}
    if not isinstance(categories, Mapping):
        return dict.fromkeys(names, _read_codes(categories, "`categories`"))
    for item in map(str, categories):
        if item not in names:
            guess = nearest(item, names)
            raise ValueError(
                f"`categories` has the key {show(item)}, which is not one of the items. "
                + (f"Did you mean {show(guess)}?" if guess else "Map each item to its codes.")
            )
    return {
        str(item): _read_codes(codes, f"`categories` of item {show(item)}")
        for item, codes in categories.items()
    }


def _read_codes(given: Any, argument: str) -> tuple[Code, ...]:
    if not _is_list(given) or not hasattr(given, "__len__"):
        raise TypeError(
            f"{argument} must list the codes from lowest to highest, as in [1, 2, 3], "
            f"not {given!r}."
        )
    codes = tuple(code for code in map(read_code, given) if code is not None)
    if len(codes) < 2 or len(set(codes)) < len(given):
        raise ValueError(
            f"{argument} must list two or more codes, none blank or repeated, not "
            f"[{listing(given)}]."
        )
    return codes


def _read_missing(missing: Any) -> dict[Code, str]:
    if missing is None:
        return {}
    if not isinstance(missing, Mapping):
        raise TypeError(
            '`missing` must map each code to its meaning, as in {8: "wrong", 9: "blank"}, '
            f"not {missing!r}."
        )
    declared = {}
    for given, meaning in missing.items():
        code = read_code(given)
        if fold(meaning) not in ("blank", "wrong"):
            raise ValueError(
                f'`missing` maps {show(given)} to {meaning!r}. Use "blank" or "wrong".'
            )
        if code is not None:
            declared[code] = fold(meaning)
        elif fold(meaning) == "wrong":
            raise ValueError(
                "`missing` cannot score blank cells as wrong: they were not administered. Fill "
                "the omitted ones with a code, and declare that code."
            )
    return declared
