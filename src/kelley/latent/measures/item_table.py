"""Turn item columns into a response matrix and a table that describes the items."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kelley.data.frames import listing
from kelley.data.text_columns import warn
from kelley.latent.measures.item_arguments import Code, ItemArguments, check_item_arguments
from kelley.latent.measures.item_codes import Answers, read_answers, recode, settle_codes
from kelley.latent.measures.item_parameters import BINARY_KINDS, KINDS
from kelley.latent.measures.item_screening import screen_items

__all__ = [
    "BINARY_KINDS",
    "KINDS",
    "ItemTable",
    "check_item_arguments",
    "read_items",
    "table_from_parameters",
]


@dataclass(frozen=True, eq=False)
class ItemTable:
    """What is known about each item before fitting.

    Attributes
    ----------
    names, kinds
        Each item's column name, as a string, and its kind in lower case.
    codes
        Each item's response codes, from the lowest category to the highest.
    missing
        The other declared codes, each mapped to ``"blank"`` or ``"wrong"``.
    a, c
        Slopes, multiplied by the scaling constant, and guessing parameters. NaN if estimated.
    steps
        Items by steps, padded with NaN, and all NaN if estimated. A binary item's difficulty is
        step 0.
    fixed
        Whether each item's parameters were given.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    codes: tuple[tuple[Code, ...], ...]
    missing: dict[Code, str]
    a: np.ndarray
    c: np.ndarray
    steps: np.ndarray
    fixed: np.ndarray

    def recode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the responses of new rows, coded as the first ones were."""
        return recode(frame, read_answers(frame, self.names), self.codes, self.missing)

    def to_json(self) -> dict[str, Any]:
        """Return the table as strict JSON values, with None for NaN."""
        arrays = {"a": self.a, "c": self.c, "steps": self.steps}
        return {
            "names": list(self.names),
            "kinds": list(self.kinds),
            "codes": [list(codes) for codes in self.codes],
            # Pairs, because JSON would turn numeric keys into strings.
            "missing": [list(pair) for pair in self.missing.items()],
            "fixed": self.fixed.tolist(),
            **{name: _with_nulls(values) for name, values in arrays.items()},
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ItemTable:
        """Return the table that `to_json` wrote."""
        return cls(
            names=tuple(saved["names"]),
            kinds=tuple(saved["kinds"]),
            codes=tuple(map(tuple, saved["codes"])),
            missing=dict(saved["missing"]),
            fixed=np.array(saved["fixed"], dtype=bool),
            **{name: np.array(saved[name], dtype=np.float64) for name in ("a", "c", "steps")},
        )


def read_items(frame: pd.DataFrame, columns: Any, **options: Any) -> tuple[np.ndarray, ItemTable]:
    """Return the responses and the table of the items in ``columns``.

    The responses are float64, rows by items, with categories counted from 0 and NaN for blanks.
    The options are those of `kelley.Items`.
    """
    arguments = check_item_arguments(columns, **options)
    answers = read_answers(frame, list(arguments.kinds))
    table = _table(arguments, settle_codes(answers, arguments))
    responses = recode(frame, answers, table.codes, table.missing)
    screen_items(responses, table.names, table.codes, table.a, table.steps)
    _warn_of_idle_keys(options.get("kind"), answers, arguments)
    return responses, table


def _warn_of_idle_keys(kind: Any, answers: list[Answers], arguments: ItemArguments) -> None:
    # A bank's table, and so its kinds, may well list more items than were given.
    keys = kind if isinstance(kind, Mapping) and not arguments.fixed else ()
    if idle := [key for key in keys if str(key) not in arguments.kinds]:
        warn(f"`kind` lists {listing(idle)}, which `columns` does not. Add or remove them.")
    seen = {code for column in answers for code in column.distinct}
    wrong = [code for code, meaning in arguments.missing.items() if meaning == "wrong"]
    if wrong and seen.isdisjoint(wrong) and any((x.positions < 0).any() for x in answers):
        warn(
            f"`missing` scores {listing(wrong)} as wrong, but no item holds that. Blank cells "
            "count as not administered, so if those answers were blanked, put their code back."
        )


def table_from_parameters(
    columns: Any, kind: Any, parameters: Any, scaling: float | None, steps: str | None = None
) -> ItemTable:
    """Return the table of items that are all fixed, coded from 0. It needs no responses."""
    arguments = check_item_arguments(columns, kind, parameters, scaling, steps=steps)
    if estimated := [item for item in arguments.kinds if item not in arguments.fixed]:
        raise ValueError(
            f"There are no `parameters` for {listing(estimated)}. Give them, or fit a model and "
            "use its result."
        )
    codes = tuple(tuple(range(len(arguments.fixed[item].steps) + 1)) for item in arguments.kinds)
    return _table(arguments, codes)


def _table(arguments: ItemArguments, codes: tuple[tuple[Code, ...], ...]) -> ItemTable:
    names = tuple(arguments.kinds)
    a, c = np.full((2, len(names)), np.nan)
    steps = np.full((len(names), max(map(len, codes)) - 1), np.nan)
    for position, name in enumerate(names):
        if item := arguments.fixed.get(name):
            a[position], c[position] = item.a, item.c
            steps[position, : len(item.steps)] = item.steps
    kinds = tuple(arguments.kinds.values())
    return ItemTable(names, kinds, codes, arguments.missing, a, c, steps, ~np.isnan(a))


def _with_nulls(values: np.ndarray) -> list[Any]:
    cells = values.astype(object)
    cells[np.isnan(values)] = None
    return cells.tolist()
