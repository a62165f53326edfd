"""The results of `mese` with `unit=`, whose latents are in the posterior by unit."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.data import frames
from kelley.data.labels import decode_index
from kelley.data.survey_variance import Clustered, SurveyDesign
from kelley.graph.observed import Arrays
from kelley.latent.latent_reader import LatentFit
from kelley.latent.repeated import UNIT_CODE, Repeated
from kelley.results.new_groups import NewGroups
from kelley.results.reader import Fit


class RepeatedFit(LatentFit):
    @cached_property
    def repeated(self) -> Repeated:
        name, labels = self.record["unit"]
        return Repeated(name, self.data(UNIT_CODE), decode_index(labels))

    def parameters(self, at: int | np.ndarray, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        codes = self.repeated.codes[rows]
        return Fit.parameters(self, at) | {
            x: self.draws(x)[at][..., codes] for x in self.latent_names
        }

    @cached_property
    def mean_parameters(self) -> dict[str, np.ndarray]:
        means = {x: self.draws(x).mean(axis=0) for x in self.record["parameters"]} | self.constants
        return means | {name: means[name][self.repeated.codes] for name in self.latent_names}

    @cached_property
    def sampling(self) -> SurveyDesign | None:
        clusters = Clustered(self.weights, self.repeated.codes, np.zeros(len(self.index), int))
        return super().sampling if self.effects else clusters

    def measured_rows(self, by_row: np.ndarray) -> np.ndarray:
        return by_row[self.repeated.first][self.repeated.codes]

    def groups(self, by: Any, size: int) -> tuple[np.ndarray, pd.Index]:
        if by is None:
            return super().groups(by, size)
        codes, labels = super().groups(by, size)
        return codes if size == len(codes) else codes[self.repeated.first], labels

    def true_values(self, name: str | None, new_data: Any) -> pd.DataFrame:
        repeated = self.repeated
        if new_data is not None:
            frame = self.new_frame(new_data)
            if set(map(str, frame)).issuperset(self.record["outcome_columns"]):
                raise ValueError(
                    f"New units are scored from their measures. Drop {self.record['outcome']!r} "
                    "from `new_data`, or refit with those rows."
                )
            repeated = Repeated.read(frame, repeated.name)
        return super().true_values(name, new_data).iloc[repeated.first].set_axis(repeated.labels)

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        return self.repeated.labels, iter(self.draws(self.latent(name).name)[chosen])

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.people.logp(parameters)

    def log_likelihood(self, of: str) -> xr.DataArray:
        """Of each row's outcome, given its unit's latents as it is given any group effects."""
        rows = np.flatnonzero(~np.isnan(self.values[:, -1]))
        people = self.people.rows(rows)
        given = people.without_outcome()

        def score(at: np.ndarray) -> np.ndarray:
            parameters = self.likelihood.for_rows(self.parameters(at), rows)
            return people.logp(parameters) - given.logp(parameters)

        return self.by_person(score, rows)

    def new_frame(self, new_data: Any, keep_empty: bool = False) -> pd.DataFrame:
        frame = super().new_frame(new_data, keep_empty)
        measures = [latent.measure for latent in self.likelihood.latents]
        return Repeated.read(frame, self.repeated.name).measured_once(frame, measures)

    def new_designs(self, frame: pd.DataFrame) -> tuple[dict[str, np.ndarray], NewGroups]:
        stored, groups = super().new_designs(frame)
        means = Repeated.read(frame, self.repeated.name).means(stored["conditioning"])
        return stored | {"conditioning": means}, groups

    def _shared_by_rows(self, frame: pd.DataFrame) -> Callable[[Arrays, np.ndarray], Arrays]:
        """A fitted unit keeps its latents, unless the rows give their true values."""
        new = Repeated.read(frame, self.repeated.name)
        places = frames.match_labels(self.repeated.labels, new.labels, new.name)[new.codes]

        def shared(values: Arrays, at: np.ndarray) -> Arrays:
            result = {}
            for name in self.latent_names:
                drawn = values[name][:, new.first[new.codes]]
                own = np.where(places < 0, drawn, self.draws(name)[at][:, places])
                is_given = name in frame and name not in self.labels("column")
                result[name] = (
                    np.where(frames.blanks(frame[name]), own, values[name]) if is_given else own
                )
            return result

        return shared
