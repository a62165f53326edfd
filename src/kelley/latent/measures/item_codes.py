"""Work out each item's response codes, and turn responses into categories 0, 1, ..."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.frames import listing, show
from kelley.latent.measures.item_arguments import Code, ItemArguments, read_code, refuse_overlap
from kelley.latent.measures.item_parameters import BINARY_KINDS

# Surveys use these for "don't know" and "refused".
_USUAL_STRAYS = (8, 9)


class Answers(NamedTuple):
    """An item's column as its distinct codes and each row's position among them (-1 if blank)."""

    item: str
    distinct: list[Code | None]
    positions: np.ndarray


def read_answers(frame: pd.DataFrame, items: Sequence[str]) -> list[Answers]:
    """Return the answers in each item's column."""
    answers = []
    for item in items:
        series = frames.column(frame, frames.column_key(frame, item))
        try:
            positions, distinct = pd.factorize(series)
        except TypeError, NotImplementedError:
            raise TypeError(f"Item {show(item)} must hold one number or word per row.") from None
        small = positions.astype(np.min_scalar_type(-len(distinct) - 1))
        answers.append(Answers(item, [read_code(value) for value in distinct], small))
    return answers


def recode(
    frame: pd.DataFrame,
    answers: Sequence[Answers],
    codes: Sequence[tuple[Code, ...]],
    missing: Mapping[Code, str],
) -> np.ndarray:
    """Return rows by items of categories counted from 0, with NaN for blanks."""
    # Filling float32 rows and transposing once is far quicker than filling float64 columns.
    responses = np.empty((len(answers), len(frame)), dtype=np.float32)
    for row, column, own in zip(responses, answers, codes, strict=True):
        category: dict[Code | None, float] = {None: np.nan}
        category |= {code: 0 if meaning == "wrong" else np.nan for code, meaning in missing.items()}
        category |= {code: position for position, code in enumerate(own)}
        if strays := [code for code in column.distinct if code not in category]:
            is_shared = any(strays[0] in other for other in codes)
            _refuse_stray(frame, column, strays[0], own, is_shared)
        row[:] = np.array([category[code] for code in [*column.distinct, None]])[column.positions]
    return np.ascontiguousarray(responses.T, dtype=np.float64)


def settle_codes(
    answers: Sequence[Answers], arguments: ItemArguments
) -> tuple[tuple[Code, ...], ...]:
    """Return each item's codes in order: as declared, or else as the data leave no doubt."""
    codes = dict(arguments.categories)
    scales: dict[str, list[int]] = {}
    for column in answers:
        item = column.item
        seen = {code for code in column.distinct if code is not None}
        answered = any(arguments.missing.get(code) != "blank" for code in seen)
        if not answered and item not in arguments.fixed:
            raise ValueError(
                f"Nobody answered item {show(item)}, so it cannot be estimated. Remove it from "
                "the columns, or give its `parameters`."
            )
        if item in codes:
            continue
        seen -= arguments.missing.keys()
        if arguments.kinds[item] not in BINARY_KINDS:
            scales[item] = sorted(code for code in seen if isinstance(code, int) and code >= 0)
        elif 2 in seen and seen <= {1, 2}:
            raise ValueError(
                f"Item {show(item)} is coded 1 and 2, and which is correct would be a guess. List "
                "the wrong code and then the right one, as in categories=[1, 2] if 2 is right, or "
                "[2, 1] if 1 is."
            )
        else:
            codes[item] = (0, 1)
        if seen and all(isinstance(code, str) for code in seen):
            raise ValueError(
                f"Item {show(item)} holds text ({listing(sorted(seen), 6)}). List its codes from "
                "lowest to highest in `categories=`, and any others in `missing=`."
            )
    steps = {item: len(fixed.steps) for item, fixed in arguments.fixed.items()}
    base = _common_base(scales, steps)
    for column in answers:
        if (item := column.item) in scales:
            if item not in steps:
                codes[item] = _estimated_codes(item, scales, base)
            else:
                start = 0 if steps[item] == 1 and 2 not in scales[item] else base
                codes[item] = _fixed_codes(item, scales, steps, start)
        refuse_overlap(item, codes[item], arguments.missing)
    return tuple(codes[column.item] for column in answers)


def _common_base(scales: Mapping[str, list[int]], steps: Mapping[str, int]) -> int | None:
    """Return the code that most items start from, or None if no item shows it."""
    votes: Counter[int] = Counter()
    for item, seen in scales.items():
        if item in steps:
            # With the number of categories known, only the two ends tell the codings apart.
            votes[0] += 0 in seen and steps[item] > 1
            votes[1] += steps[item] + 1 in seen
        elif seen and seen[-1] > 1:  # 0/1 items may sit among items that start from 1.
            votes[min(seen[0], 1)] += 1
    if votes.total() == 0:
        return None
    return int(votes[1] > votes[0])


def _fixed_codes(
    item: str, scales: Mapping[str, list[int]], steps: Mapping[str, int], base: int | None
) -> tuple[int, ...]:
    top = steps[item]
    if base is None:
        shows_zero = any(0 in seen for seen in scales.values())
        if not shows_zero and any(code <= top for code in scales[item]):
            raise ValueError(
                f"Item {show(item)} could be coded 0 to {top} or 1 to {top + 1}: no answer is at "
                f"either end. List its codes in `categories=`, as {list(range(top + 1))} or "
                f"{list(range(1, top + 2))}."
            )
        base = 0
    return tuple(range(base, base + top + 1))


def _estimated_codes(
    item: str, scales: Mapping[str, list[int]], base: int | None
) -> tuple[int, ...]:
    """Return the item's unbroken run of codes. `recode` refuses any that lie outside it."""
    seen = scales[item]
    if base is None or seen in ([], [0], [0, 1]):
        return (0, 1)
    others = [codes for other, codes in scales.items() if other != item and codes]
    # A scale whose lowest answer is 8 or more is a column of stray codes.
    top = max(seen[0], base) if seen[0] < min(_USUAL_STRAYS) else base
    while top + 1 in seen:
        top += 1
    if seen[-1] > top:
        beyond = next(code for code in seen if code > top)
        used_elsewhere = any(set(codes) >= {top + 1, beyond - 1, beyond} for codes in others)
        if used_elsewhere or (beyond == top + 2 and beyond not in _USUAL_STRAYS):
            raise ValueError(
                f"Item {show(item)} has the codes {listing(seen)}, but nobody chose "
                f"{top + 1}. List its codes in `categories=`, with {top + 1} to keep that category "
                f"or without to drop it. If {beyond} is not an answer, make those cells blank."
            )
    if top in _USUAL_STRAYS:
        # 8 and 9 follow a 1-7 scale without a gap, so only the other items can give them away.
        tops = [max(set(codes) & set(range(10)), default=0) for codes in others]
        tops = [other for other in tops if other > 1]
        for usual in range(7, top):
            if tops and 2 * tops.count(usual) >= len(tops):
                return tuple(range(base, usual + 1))
    return tuple(range(base, max(top, base + 1) + 1))


def _refuse_stray(
    frame: pd.DataFrame, column: Answers, stray: Any, codes: tuple[Code, ...], is_shared: bool
) -> None:
    bad = np.array([code == stray for code in [*column.distinct, None]])[column.positions]
    remedy = f'declare it with missing={{{show(stray)}: "blank"}} or "wrong"'
    if is_shared:
        # `missing` holds for every item, so it would erase a category of the others.
        remedy = "make those cells blank"
    frames.refuse_rows(
        frame,
        bad,
        column.item,
        np.full(len(frame), stray, dtype=object),
        f"the item's codes are {listing(codes, 12)}. If {show(stray)} is a score, such as full "
        "credit, the item needs it in `categories=`, a `kind` with that many and, if it is fixed, "
        f"all its steps in `parameters`. Only if it stands for no answer, {remedy}",
    )
