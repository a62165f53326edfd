"""Check the latents' names and measures, and bind the measures to the frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.groupings import Groups
from kelley.data.limits import refuse_large_data
from kelley.latent import flexible
from kelley.latent.between import MEANS
from kelley.latent.measures.measure import Measure
from kelley.latent.terms import Latent
from kelley.regression.predictor import Predictor

_DIMS = {"chain", "draw", "row", "person", "column", "term", "latent", "item", "score", "spread"}


_DATA = {"observed", "design", "conditioning", "reference", "Intercept"}


_VARIABLES = (
    {"coef", "conditioning_coef", "effect_per_sd", "latent_sd", "latent_corr", "residual_sd"}
    | {"reliability", "error_sd", "paradox_gap", "loading", "nu", "dispersion", "cutpoint"}
    | {"latent_spread", "residual_spread", "latent_skew", *flexible.KEYS}
    | {"discrimination", "difficulty", "guessing", "threshold"}
    | {
        "unit",
        "imputed",
        "impute_coef",
        "impute_sd",
        "latent_residual",
        "outcome_sd",
        "outcome_reliability",
    }
    | {"icc", "group_sd", "group_corr", "group_effect", "latent_group_sd", MEANS}
)


def check_latents(latent: Any) -> dict[str, Measure]:
    example = 'such as `latent={"skill": kl.Items(columns)}`'
    if not isinstance(latent, Mapping):
        raise TypeError(f"`latent` must be a dict from name to measure, {example}.")
    for name, measure in latent.items():
        if not isinstance(measure, Measure):
            raise TypeError(f"`latent[{name!r}]` must be a measure, {example}, not {measure!r}.")
        if (
            not isinstance(name, str)
            or name in _DIMS | _DATA | _VARIABLES
            or set(name) & set("[]/,")
        ):
            raise ValueError(
                f"A latent cannot be called {name!r}: the model uses that name, or it is not "
                "text, or it holds a bracket, slash or comma. Rename it."
            )
    return dict(latent)


def bind_latents(
    measures: Mapping[str, Measure], frame: pd.DataFrame, taken: Sequence[str] = ()
) -> tuple[list[Latent], np.ndarray]:
    """The latents, and all their measures' values side by side."""
    columns = [*(str(c) for measure in measures.values() for c in measure.columns), *taken]
    refuse_large_data(len(frame), len(columns))
    if repeated := [name for name in dict.fromkeys(columns) if columns.count(name) > 1]:
        raise ValueError(
            f"{frames.listing(repeated)} is used twice among the measures and the outcome, which "
            "would count it twice. Give each column one role."
        )
    latents, blocks = [], [np.empty((len(frame), 0))]
    for name, measure in measures.items():
        bound, values = measure.bind(frame)
        latents.append(Latent(name, bound, sum(block.shape[1] for block in blocks)))
        blocks.append(values)
    return latents, np.column_stack(blocks)


def refuse_conflicts(
    frame: pd.DataFrame,
    latents: Sequence[Latent],
    values: np.ndarray,
    predictors: Sequence[Predictor],
    outcome: str | None,
) -> None:
    """`values` may end with an outcome. The last of the `predictors` conditions the latents."""
    covariates = {column for predictor in predictors for column in predictor.columns}
    for latent in latents:
        if both := [column for column in latent.measure.columns if column in covariates]:
            raise ValueError(
                f"{frames.listing(both)} both measures {latent.name!r} and is a covariate. Write "
                f"{latent.name!r} in the formula in its place."
            )
        others = {}
        if values.shape[1] > latents[-1].columns.stop:
            others["the outcome"] = values[:, -1]
        if scores := [x.first_column for x in latents if x.measure.is_normal and x is not latent]:
            others["other scores"] = values[:, scores]
        if latent.measure.is_normal:
            others |= groupmates_scores(predictors[-1].groups, values[:, latent.first_column])
        design = predictors[0 if latent.name == outcome else -1].design
        is_free = [not factors for factors in design.latent_factors]
        latent.measure.refuse_conflict(
            frame, values[:, latent.columns], design.matrix[:, is_free], others
        )


def groupmates_scores(groups: Groups, scores: np.ndarray) -> dict[str, np.ndarray]:
    """The mean score of the other half of each row's groups, whose errors are not the row's own."""
    seen, means = ~np.isnan(scores), []
    for grouping in groups.groupings:
        halves = 2 * grouping.codes + np.random.default_rng(0).integers(2, size=len(scores))
        total, count = (
            np.bincount(halves, x, 2 * len(grouping.labels))[halves ^ 1]
            for x in (np.nan_to_num(scores), seen * 1.0)
        )
        means.append((total + np.nanmean(scores)) / (count + 1))
    return {"the groups": np.column_stack(means)} if means else {}
