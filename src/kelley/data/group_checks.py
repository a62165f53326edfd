"""Refuse group effects that the data cannot tell from something else."""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from kelley.data.distinct_rows import first_of, row_codes
from kelley.data.formulas import Design
from kelley.data.frames import listing, show
from kelley.data.groupings import Groups


def refuse_unidentified(
    groups: Groups,
    design: Design,
    seen: np.ndarray,
    *,
    units: np.ndarray | None = None,
    own_noise: str | None = "the residual",
    known: Collection[str] = (),
) -> None:
    """Refuse effects that the `seen` rows cannot tell from others.

    `own_noise` names what the model has for each row, or each of the `units`, besides the groups.
    `known` are latent factors that have one value for each group.
    """
    member, units = ("row", np.arange(len(seen))) if units is None else ("unit", units)
    for grouping in groups.groupings:
        name, (first, codes) = show(grouping.name), first_of(grouping.codes[seen])
        if len(first) < 2:
            raise ValueError(
                f"{name} forms only one group among the rows with data, so groups cannot be "
                "compared. Remove its term from the formula, or check the column."
            )
        has_intercept = "Intercept" in grouping.terms
        if own_noise and has_intercept and _is_same_split(codes, units[seen]):
            raise ValueError(
                f"Every group of {name} has only one {member} with data, so its effects cannot be "
                f"told from {own_noise}. Remove its term from the formula, or name a column that "
                f"several {member}s share."
            )
        for at, term in enumerate(grouping.terms):
            column = grouping.matrix[seen, at]
            is_level = not grouping.latent_factors[at] and _is_constant(column, first, codes)
            if term != "Intercept" and has_intercept and is_level:
                raise ValueError(
                    f"{show(term)} is constant within every group of {name}, so a group has no "
                    "slope of its own on it. Remove it from before the bar."
                )
        between = [
            at
            for at, factors in enumerate(design.latent_factors)
            if set(known).issuperset(factors)
            and _is_constant(design.matrix[seen, at], first, codes)
        ]
        if has_intercept and len(between) >= len(first):
            terms = dict.fromkeys(design.formula_terms[at] for at in between)
            raise ValueError(
                f"The terms {listing(terms)} already give each of the {len(first)} groups of "
                f"{name} a level of its own, so nothing shows how groups vary. Remove one of them, "
                "or the group term."
            )
    for one, other in combinations(groups.groupings, 2):
        if set(one.terms) & set(other.terms) and _is_same_split(one.codes[seen], other.codes[seen]):
            raise ValueError(
                f"{show(one.name)} and {show(other.name)} form the same groups, so their effects "
                "cannot be told apart. Keep one."
            )


def _is_constant(values: np.ndarray, first: np.ndarray, codes: np.ndarray) -> bool:
    return bool((values == values[first][codes]).all())


def _is_same_split(one: np.ndarray, other: np.ndarray) -> bool:
    return bool((row_codes(one) == row_codes(other)).all())
