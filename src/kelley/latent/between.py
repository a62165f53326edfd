"""`between(latent)`: each group's true mean of a latent, as a predictor of the outcome."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse

from kelley.data import frames
from kelley.data.groupings import Grouping, Groups
from kelley.graph.precomputed import shared
from kelley.regression.groups import EFFECT, LATENT
from kelley.regression.linear import element
from kelley.results.new_groups import NewGroups

MEANS, BETWEEN_LEVEL = "latent_group_mean", "between_index"
"""The variable that holds every term's means in turn, and each row's places in it."""


class Between(NamedTuple):
    latent: str
    grouping: int
    """Among those of the latents' regression."""


def read_between(
    arguments: Mapping[str, Sequence[str]], latents: Collection[str], groups: Groups
) -> dict[str, Between]:
    """From each term's arguments, where `groups` are those of the latents' regression."""
    found = {}
    for term, (latent, *rest) in arguments.items():
        if latent not in latents or len(rest) > 1:
            raise ValueError(
                f"{term} must name one of the latents ({frames.listing(latents) or 'none'}), and "
                "then perhaps a grouping. For a column `x` that has no error, add its mean as "
                'another: `frame.groupby("school")["x"].transform("mean")`.'
            )
        if not rest and len(groups.groupings) != 1:
            names = frames.listing(x.name for x in groups.groupings)
            raise ValueError(
                f"{term} could mean any of {names}. Write between({latent}, grouping)."
                if groups
                else f"{term} needs groups. Add a term such as `(1 | school)` to the formula, and "
                "to `conditioning` if you give that."
            )
        found[term] = Between(latent, groups.find(rest[0], term) if rest else 0)
    return found


def between_index(between: Mapping[str, Between], groups: Groups) -> np.ndarray:
    own = [groups.groupings[x.grouping] for x in between.values()]
    starts = np.cumsum([0, *(len(x.labels) for x in own[:-1])])
    return np.column_stack([x.codes for x in own]) + starts


def between_values(
    terms: Sequence[str], data: Mapping[str, Any], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Each term's value in each row."""
    return {x: element(parameters[MEANS], data[BETWEEN_LEVEL][:, at]) for at, x in enumerate(terms)}


def means_of_scores(
    between: Mapping[str, Between], groups: Groups, scores: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """What stands for each term, by row, where `scores` stand for the latents."""
    own = {term: (groups.groupings[x.grouping], scores[x.latent]) for term, x in between.items()}
    return {
        term: grouping.means(values)[grouping.codes] for term, (grouping, values) in own.items()
    }


def level_means(
    grouping: Grouping, conditioning: np.ndarray, groups: Groups
) -> tuple[np.ndarray, sparse.coo_array]:
    """The matrices that give a latent's mean at each level, from its coefficients and effects."""
    sizes = np.bincount(grouping.codes)
    shares = groups.matrix / sizes[grouping.codes, None]
    cells = grouping.codes.repeat(shares.shape[1]), groups.index.ravel()
    by_effect = sparse.coo_array((shares.ravel(), cells))
    by_effect.sum_duplicates()
    return grouping.means(conditioning), by_effect


def add_means(
    between: Mapping[str, Between],
    groups: Groups,
    conditioning: np.ndarray,
    regressions: Mapping[str, tuple[TensorVariable, TensorVariable]],
) -> TensorVariable:
    """`regressions` has each latent's coefficients and group effects."""
    means, labels = [], []
    for term, (latent, at) in between.items():
        grouping, (coef, effects) = groups.groupings[at], regressions[latent]
        by_term, by_effect = level_means(grouping, conditioning, groups)
        parts = shared(by_effect.data) * effects[shared(by_effect.col)]
        means.append((shared(by_term) @ coef)[shared(by_effect.row)].inc(parts))
        labels += [f"{term}[{label}]" for label in grouping.level_labels]
    pm.modelcontext(None).add_coord("between_level", labels)
    return pm.Deterministic(MEANS, pt.concatenate(means), dims="between_level")


class NewMeans:
    """The means for new rows. A new group's comes from its rows' covariates and its effects."""

    def __init__(
        self,
        between: Mapping[str, Between],
        groups: NewGroups,
        stored: Mapping[str, np.ndarray],
        latents: Sequence[str],
    ) -> None:
        self._terms, start = [], 0
        for latent, at in between.values():
            own, places = groups.effects[LATENT].groups, groups.places[LATENT][at]
            maps = level_means(own.groupings[at], stored["conditioning"], own)
            self._terms.append((latents.index(latent), start, places, *maps))
            start += len(groups.fitted[LATENT].groups.groupings[at].labels)

    def of(self, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From a batch that has the fitted means, and the new rows' effects."""
        means = []
        for at, start, places, by_term, by_effect in self._terms:
            own = by_term @ parameters["conditioning_coef"][at, ..., 0]
            own += by_effect @ parameters[LATENT + EFFECT][at, ..., 0]
            means.append(
                np.where(places[:, None] < 0, own, parameters[MEANS][start + places, :, 0])
            )
        return {MEANS: np.concatenate(means)[..., None]} if means else {}
