"""Counts by unit and period, as checked arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import formulas, frames, screening
from kelley.regression.groups import GROUP_DATA

STORED = ("design", "size", "unit_code", "period_code", "treated")
"""The arrays of a `Panel`, besides its counts, that a fit holds."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One element for each row of the frame. `size` is the exposure, or the number of trials.

    A row whose count is blank, or whose size is 0, has a count of NaN. A row whose count and size
    are both blank has a size of 0.
    """

    counts: np.ndarray
    design: np.ndarray
    size: np.ndarray
    unit_code: np.ndarray
    period_code: np.ndarray
    treated: np.ndarray
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The sparse design of any group effects."""

    @property
    def covariates(self) -> dict[str, np.ndarray]:
        """All that a row's rate depends on."""
        return covariates(vars(self) | dict(self.groups))

    @cached_property
    def units(self) -> int:
        return int(self.unit_code.max()) + 1

    @cached_property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.counts)

    @cached_property
    def cells(self) -> np.ndarray:
        """Each unit's rows side by side, in order of period and padded with -1."""
        order = np.lexsort((self.period_code, self.unit_code))
        lengths, units = np.bincount(self.unit_code), self.unit_code[order]
        cells = np.full((self.units, lengths.max()), -1)
        cells[units, np.arange(len(order)) - (np.cumsum(lengths) - lengths)[units]] = order
        return cells

    @cached_property
    def has_data(self) -> np.ndarray:
        return self.by_unit(self.seen) > 0

    @cached_property
    def is_treated(self) -> np.ndarray:
        """By unit: whether it has a count under treatment."""
        return self.by_unit(self.treated * self.seen) > 0

    @cached_property
    def before(self) -> np.ndarray:
        """By row: whether it has a count from before its unit's treatment began."""
        return self.seen & (self.period_code < self.starts[self.unit_code])

    @cached_property
    def starts(self) -> np.ndarray:
        """By unit: the first period under treatment, or infinity."""
        starts, rows = np.full(self.units, np.inf), self.treated > 0
        np.minimum.at(starts, self.unit_code[rows], self.period_code[rows].astype(float))
        return starts

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit_code, values, self.units)

    def totals(self, rows: Any = True) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's count and size, over those `rows` that have a count."""
        rows = self.seen & rows
        return self.by_unit(np.where(rows, self.counts, 0)), self.by_unit(self.size * rows)

    def rates(self, rows: Any = True) -> np.ndarray:
        counts, size = self.totals(rows)
        return counts / np.where(size > 0, size, np.nan)

    def padded(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        return np.where(self.cells >= 0, values[self.cells], fill)


def covariates(data: Mapping[str, Any]) -> dict[str, Any]:
    names = ("design", "period_code", "treated", *GROUP_DATA)
    return {name: data[name] for name in names if name in data}


def is_thin(exposure: np.ndarray) -> np.ndarray:
    """Mark exposures so small beside the others that one event makes an enormous rate."""
    return (exposure > 0) & (exposure < np.median(exposure[exposure > 0]) / 20)


def read_panel(
    frame: pd.DataFrame,
    designs: Mapping[str, np.ndarray],
    columns: Mapping[str, Any],
    *,
    context: Mapping[str, Any] | None = None,
    new_rows: bool = False,
    predicting: bool = False,
) -> tuple[Panel, pd.Index, pd.Index]:
    """The panel, with the labels of its units and periods.

    `columns` names the `outcome` (a formula's left side), `exposure` or `trials`, `unit`,
    `period` and `treatment`. Any of them may be None. When `predicting`, or with no outcome, every
    row needs its size. `new_rows` refuses a left side that depends on the other rows.
    """
    rows, left = len(frame), columns["outcome"]
    counts = np.full(rows, np.nan)
    if left is not None:
        counts = formulas.outcome(left, frame, context=context, new_rows=new_rows)
        frames.check_counts(counts, frame, left)
    size = _size(frame, counts, columns, predicting)
    unit_code, units = np.arange(rows), frame.index
    if columns.get("unit") is not None:
        unit_code, units = frames.groups(frame, columns["unit"])
        units = units.rename(columns["unit"])
    period_code, periods = np.zeros(rows, np.int64), pd.Index([])
    if columns.get("period") is not None:
        period_code, periods = frames.groups(frame, columns["period"])
        frames.refuse_rows(
            frame,
            pd.Index(unit_code * len(periods) + period_code).duplicated(),
            columns["period"],
            frames.column(frame, columns["period"]),
            "its unit already has a row for that period. Drop the row if it is a copy. Otherwise "
            "add up each unit's counts, and its exposures or trials, within a period",
        )
    treatment = columns.get("treatment")
    treated = np.zeros(rows) if treatment is None else frames.flags(frame, treatment)
    counts = np.where(size > 0, counts, np.nan)
    groups = {name: designs[name] for name in GROUP_DATA if name in designs}
    panel = Panel(counts, designs["design"], size, unit_code, period_code, treated, groups)
    return panel, units, periods


def _size(
    frame: pd.DataFrame, counts: np.ndarray, columns: Mapping[str, Any], predicting: bool
) -> np.ndarray:
    left, has_trials = columns["outcome"], "trials" in columns
    name = columns["trials" if has_trials else "exposure"]
    size = np.ones(len(frame))
    if name is not None:
        # What no size can be comes first, since `trust=` is no remedy for it.
        size = frames.numbers(frame, name, allow_missing=True)
        if has_trials:
            frames.check_counts(size, frame, name)
        problem = (
            "an exposure cannot be negative. Blank it if it is a code, and give the exposure "
            "itself if it is a logarithm"
        )
        frames.refuse_rows(frame, size < 0, name, size, problem)
        screening.measurements(frame, name, allow_missing=True)
    is_blank = np.isnan(size)
    if predicting or left is None:
        problem = "a count cannot be predicted without it. Fill it in, or drop those rows"
        frames.refuse_rows(frame, is_blank, name, size, problem)
    problem = f"its {left!r} means nothing without it. Fill it in, or make {left!r} blank too"
    frames.refuse_rows(frame, is_blank & ~np.isnan(counts), name, size, problem)
    if has_trials:
        remedy = "Name their column in `trials=`" if name is None else f"Check column {name!r}"
        problem = f"there are more successes than trials. {remedy}"
        frames.refuse_rows(frame, counts > size, left, counts, problem)
    problem = f"there can be no events where the exposure {name!r} is 0. Correct one of them"
    frames.refuse_rows(frame, (counts > 0) & (size == 0), left, counts, problem)
    return np.where(is_blank, 0.0, size)
