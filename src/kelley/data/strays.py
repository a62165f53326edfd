"""Find values that stand apart from their column: codes for missing values, and slips in typing.

Distance alone would condemn every long tail. So each end of the column is given a Pareto tail,
fitted to the values just inside it, and a value strays only if that tail would hardly produce it.
`tests/benchmarks/false_alarms.py` measures the thresholds on real columns.
"""

from typing import NamedTuple

import numpy as np

FEWEST_ROWS = 10
"""Fewer other rows than this say too little about where a column ends."""

_TAIL_ROWS, _MOST_SLIPS = 30, 3
_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 2, 3, 4)]
_REPEATED = [float(digit * length) for digit in "678" for length in range(2, 8)]
_LONG_CODES = [*_NINES, *_REPEATED, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_CODES = np.array([7, 8, 9, *range(-9, 0), *_LONG_CODES, *np.negative(_LONG_CODES)])
# Stata stores 99.9 in single precision.
_CODES = np.union1d(_CODES, _CODES.astype(np.float32))


class _Tally(NamedTuple):
    """A column's distinct values in rising order, and how many rows have each."""

    values: np.ndarray
    rows: np.ndarray

    def part(self, start: int, stop: int | None) -> _Tally:
        return _Tally(self.values[start:stop], self.rows[start:stop])

    def mirrored(self) -> _Tally:
        return _Tally(-self.values[::-1], self.rows[::-1])


def codes(values: np.ndarray) -> np.ndarray:
    """Return the numbers such as 9, 98 or -7 at either end that the other values do not lead to."""
    tally = _Tally(*np.unique(values[~np.isnan(values)], return_counts=True))
    # Codes at one end would stretch the range against which the other is judged.
    low = _run_of_codes(tally.values[tally.values < 0])
    high = _run_of_codes(tally.values[tally.values > 90][::-1])
    return np.union1d(
        _codes_at_top(tally.part(low, None), 1),
        _codes_at_top(tally.mirrored().part(high, None), -1),
    )


def slips(values: np.ndarray) -> np.ndarray:
    """Return the few numbers that are many times as large as any other, unless the tail is long."""
    values = values[~np.isnan(values) & (values != 0)]
    tally = _Tally(*np.unique(np.abs(values), return_counts=True))
    # Zero is no floor for a column that has both signs.
    floor = max(values.min(initial=0), -values.max(initial=0))
    for start in range(max(len(tally.values) - _MOST_SLIPS, 1), len(tally.values)):
        rest, size = tally.part(0, start), tally.values[start]
        is_few = rest.rows.sum() >= max(FEWEST_ROWS, 10 * tally.rows[start:].sum())
        origin = max(floor, -rest.values[-1])
        if is_few and size > 5 * (rest.values[-1] - origin) and _tail(rest, size, origin)[0] < 3e-4:
            return np.unique(values[np.abs(values) >= size])
    return np.empty(0)


def _codes_at_top(tally: _Tally, sign: int) -> np.ndarray:
    """`sign` is -1 for a mirrored column."""
    count = len(tally.values)
    for start in range(max(count - _run_of_codes(sign * tally.values[::-1]), 2), count):
        rest, suspects = tally.part(0, start), tally.part(start, None)
        is_negative = sign < 0 and rest.values[-1] <= 0 < suspects.values[0]
        test = _is_below_floor if is_negative else _is_apart
        if rest.rows.sum() >= FEWEST_ROWS and test(rest, suspects):
            return sign * suspects.values
    return np.empty(0)


def _run_of_codes(values: np.ndarray) -> int:
    return int(np.append(np.isin(values[: len(_CODES)], _CODES), False).argmin())


def _is_apart(rest: _Tally, suspects: _Tally) -> bool:
    """Whether the first suspect is too far out, or too common, for the tail of the rest."""
    code, edge = suspects.values[0], rest.values[-1]
    gap, step = code - edge, np.diff(rest.values[-6:]).max()
    reach = gap / (edge - rest.values[0])
    # Doses and other designed values go up in wide steps.
    if gap < 0.5 or (gap < 2 * step and reach < 2):
        return False
    # A rating scale ends abruptly, where counts thin out. An 8 after 6 is too often real.
    is_abrupt = rest.rows[-1] > max(30 / gap, 0.03 * rest.rows.sum())
    if is_abrupt and step == 1 and len(rest.values) <= 11 and (gap > 2 or code == 9):
        return True
    if _repeats(rest, suspects) >= 3:
        return bool(reach > 0.15 and _chance(rest, code) < 0.02)
    return bool(reach > 0.5 and gap > 0.3 * abs(code) and _chance(rest, code) < 3e-3)


def _is_below_floor(rest: _Tally, suspects: _Tally) -> bool:
    """Whether a column's only negative numbers, mirrored here, are codes and not a tail."""
    code, edge, levels = suspects.values[0], rest.values[-1], len(rest.values)
    if np.isin(-suspects.values, rest.values).all() and levels <= len(suspects.values) + 1:
        return False  # Contrasts, or a scale such as -2 to 2.
    if code >= 7 or (edge == -1 and rest.rows[-1] >= 5 and levels > 2):
        return True
    repeats = _repeats(rest, suspects)
    if levels < 5 or code - edge <= np.diff(rest.values[-6:]).min():
        return bool(levels >= 10 and repeats > 3 and suspects.rows.max() >= 5)
    return bool(_chance(rest, code) ** np.clip(repeats, 1, 3) < 5e-3)


def _repeats(rest: _Tally, suspects: _Tally) -> float:
    """Panels repeat every value, so ties count only beyond those that the tail has anyway."""
    rows = suspects.rows[suspects.values <= suspects.values[0] + 2].max()
    return float(rows / np.median(rest.rows[-5:]))


def _chance(rest: _Tally, code: float) -> float:
    """That the next value above the rest is exactly `code`, which is rarer among fractions."""
    whole = (rest.rows[rest.values == np.rint(rest.values)].sum() + 0.5) / (rest.rows.sum() + 1)
    origin = rest.values[0] - np.ptp(rest.values) / len(rest.values)
    return _tail(rest, code, origin)[1] * whole


def _tail(rest: _Tally, value: float, origin: float) -> tuple[float, float]:
    """The chance that the next value above the rest is beyond `value`, and its density there.

    Above `origin`, logarithms in a Pareto tail have exponential spacings, whose unknown mean
    integrates out.
    """
    top = rest.part(-_TAIL_ROWS - 1, None)
    count = int(np.clip(rest.rows.sum() // 3, FEWEST_ROWS - 1, _TAIL_ROWS))
    heights = np.repeat(top.values, np.minimum(top.rows, count + 1))[-count - 1 :] - origin
    logs = np.log(np.maximum(heights, np.finfo(float).tiny))
    # Rounding hides up to one step of each tied value's excess.
    step = np.diff(top.values).min() if len(top.values) > 1 else top.values[0] - origin
    excess = (logs - logs[0]).sum() + count / 2 * np.log1p(step / (top.values[-1] - origin))
    stretch = excess + np.log1p((value - top.values[-1]) / (top.values[-1] - origin))
    beyond = (excess / stretch) ** count
    return beyond, beyond * count / stretch / (value - origin)
