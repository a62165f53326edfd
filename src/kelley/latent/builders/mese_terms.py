"""What `mese` reads from its formula besides the outcome's design."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import formulas, frames
from kelley.data.formulas import Design
from kelley.data.groupings import Groups, read_error_free, read_groups
from kelley.data.terms import split_groups
from kelley.latent.between import Between
from kelley.latent.repeated import Repeated
from kelley.latent.terms import Latent, with_scores
from kelley.regression.predictor import Predictor
from kelley.regression.priors import Priors


def read_units(
    frame: pd.DataFrame, unit: Any, measures: Collection[str], outcome: str, priors: Priors
) -> Repeated:
    if not measures:
        raise ValueError(f"`unit` says which rows share a latent. Without one, write (1 | {unit}).")
    if outcome in measures or any(map(priors.has, measures)):
        raise ValueError(
            "With `unit`, the outcome must be a column, and a latent takes no prior of its own."
        )
    return Repeated.read(frame, unit)


def read_conditioning(
    given: str | None,
    right: str,
    groups: Groups,
    frame: pd.DataFrame,
    latents: Sequence[str],
    context: formulas.Context,
) -> tuple[Design, Groups]:
    """By default, the formula's error-free terms and an intercept for each of its `groups`."""
    if given is not None:
        return read_error_free("conditioning", given, frame, latents, context)
    free = formulas.error_free_part(split_groups(right)[0], latents, frame=frame, context=context)
    design = formulas.build_design(free, frame, latents=latents, context=context)
    return design, read_groups(groups.intercepts, frame)


def check_latent_terms(
    predictor: Predictor,
    names: Collection[str],
    between: Mapping[str, Between],
    outcome: str,
) -> None:
    design, groups = predictor.design, predictor.groups
    by_term = dict(zip(design.terms, design.latent_factors, strict=True))
    by_term |= zip(groups.term_labels, groups.latent_factors, strict=True)
    if any(set(factors) & between.keys() for factors in groups.latent_factors):
        raise ValueError(
            "A `between` term has one value for each group, so it takes no group effect. Remove it "
            "from before the bar."
        )
    used = {
        word
        for factors in by_term.values()
        for x in factors
        for word in (x, *re.findall(r"`([^`]*)`", x), *re.findall(r"\w+", x))
    }
    if outcome in used:
        raise ValueError(f"The latent {outcome!r} cannot be on both sides of the formula.")
    if unused := [name for name in names if name not in used]:
        raise ValueError(
            f"The formula does not use the latent {frames.listing(unused)}. Add it to the right "
            "side, or drop it from `latent`."
        )


def stand_in(design: Design | Groups, scores: Mapping[str, np.ndarray]) -> np.ndarray:
    """The matrix with scores in place of the latents."""
    matrix = with_scores(design.matrix, design.latent_factors, scores)
    return np.nan_to_num(matrix, copy=False, posinf=0, neginf=0)


def stand_in_designs(
    design: Design, latents: Sequence[Latent], rough: Mapping[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """The design with each latent a little either side of a rough score, to scale the prior."""
    if not latents:
        yield design.matrix
    for latent in latents:
        for side in (-0.3, 0.3):
            yield stand_in(
                design, {**rough, latent.name: rough[latent.name] + side * latent.measure.unit}
            )
