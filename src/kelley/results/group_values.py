"""Each group's effect, for the result functions that take `of=`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.graph.record import UNIT_OF_ROW
from kelley.results.new_groups import differences
from kelley.results.reader import Fit
from kelley.results.summaries import interval

_STEP = 0.3


def values_of(fit: Fit, of: Any, name: str | None) -> Fit | GroupValues:
    """What gives the true values: the fit's people or units, or else the groups that `of` names."""
    return fit if of is None else GroupValues(fit, of, name)


class GroupValues:
    """Has the methods of a `Fit` that give true values."""

    def __init__(self, fit: Fit, of: Any, name: str | None) -> None:
        if not fit.effects:
            raise ValueError(f"The fit has no group effects. Add `(1 | {of})` to its formula.")
        self.fit, response = fit, 0
        self.effects = next(iter(fit.effects.values()))
        if name is not None or self.effects.latents:
            name = fit.true_value_name(name)
            if name not in fit.latent_names:
                raise ValueError(f"`{fit.builder}` has no latent {name!r}. Omit `name`.")
            if owners := [x for x in fit.effects.values() if name in x.latents]:
                self.effects, response = owners[0], owners[0].latents.index(name)
            elif fit.builder != "true_score" and name != fit.record["latent_outcome"]:
                raise ValueError(f"{name!r} has no group effects. Add them to `conditioning`.")
        groups = self.effects.groups
        term, bar, grouping = (part.strip() for part in str(of).rpartition("|"))
        at = groups.find(grouping, "`of`")
        self.grouping, wanted = (
            groups.groupings[at],
            f"{term if bar else 1}|{groups.groupings[at].name}",
        )
        if wanted not in (labels := self.grouping.term_labels):
            raise ValueError(
                f"There is no effect {wanted!r}. Set `of` to one of {frames.listing(labels)}."
            )
        column = response * len(labels) + labels.index(wanted)
        self.places, self.column = (
            self.effects.places[at][:, column],
            self.effects.members[at][column],
        )

    def true_values(self, name: str | None, new_data: Any) -> pd.DataFrame:
        if new_data is not None:
            raise ValueError(
                "`of` gives the fitted groups. Drop `new_data`, or refit with its rows."
            )
        draws = self._draws
        (lower, upper), (observed, weight) = interval(draws), self._own_evidence()
        columns = {"observed": observed, "mean": draws.mean(axis=0), "sd": draws.std(axis=0)}
        columns |= {"lower": lower, "upper": upper, "weight": weight}
        return pd.DataFrame(columns, self.grouping.labels)

    def true_means(self, name: str | None) -> pd.DataFrame:
        return self.true_values(name, None)[["observed", "mean"]]

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        return self.grouping.labels, iter(self._draws[chosen])

    def true_value_labels(self, name: str | None) -> pd.Index:
        return self.grouping.labels

    @property
    def _draws(self) -> np.ndarray:
        return self.fit.draws(self.effects.name).reshape(self.fit.size, -1)[:, self.places]

    def _own_evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Each effect from its group's rows alone, by one Newton step, and the weight it gets."""
        fit, name, codes = self.fit, self.effects.name, self.grouping.codes
        sds = fit.draws(f"{self.effects.prefix}group_sd").reshape(fit.size, -1)[:, self.column]
        sd, parameters = np.sqrt(np.mean(sds**2)), fit.mean_parameters
        heights, units = [], fit.data(UNIT_OF_ROW)
        for move in (-_STEP, 0, _STEP):
            moved = parameters[name].copy()
            moved.flat[self.places] += move * sd
            logp = fit.row_logp(parameters | {name: moved})
            heights.append(np.bincount(codes, logp * (units >= 0), len(self.places)))
        slope, information = differences(heights, _STEP)
        observed = parameters[name].flat[self.places] + sd * slope / np.where(
            information > 1e-9, information, np.nan
        )
        weight = 1 - 1 / (1 + np.maximum(information, 0))
        # A unit's log-likelihood cannot be shared out between the groups that its rows are in.
        is_split = pd.Series(codes[units >= 0]).groupby(units[units >= 0]).nunique().max() > 1
        return (observed * np.nan, weight * np.nan) if is_split else (observed, weight)
