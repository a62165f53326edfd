"""A fit as the result functions read it, whether from `fit`, `pm.sample` or a file."""

import copy
import importlib.util
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import xarray as xr

from kelley.data import frames
from kelley.data.groupings import Groups
from kelley.data.labels import decode_index
from kelley.data.limits import refuse_many_draws
from kelley.data.survey_variance import Clustered, SurveyDesign, stored_design
from kelley.graph.observed import OBSERVED
from kelley.graph.record import RECORD, UNIT_OF_ROW, decode_record
from kelley.regression.groups import EFFECT, GROUP_DATA, GroupEffects
from kelley.regression.predictor import rebuild
from kelley.regression.spread import PATTERNS, patterns_of
from kelley.results.batches import as_batch, batches, in_threads
from kelley.results.new_groups import NewGroups
from kelley.results.summaries import THIN


def read_fit(idata: Any, **passed_again: Any) -> Fit:
    """The reader for the builder that made this fit."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"`idata` must be the DataTree of a fit, not {type(idata).__name__}.")
    if "constant_data" not in idata.children or RECORD not in idata["constant_data"].data_vars:
        raise ValueError(
            "This is not the fit of a kelley model, or its `constant_data` group was removed."
        )
    if missing := {"posterior", "observed_data"} - idata.children.keys():
        raise ValueError(f"The fit has no {min(missing)!r} group. Sample the model with `kl.fit`.")
    record = decode_record(idata["constant_data"][RECORD].to_numpy())
    return family_part(record.get("builder"), "reader")(idata, record, **passed_again)


def family_part(builder: Any, part: str) -> Any:
    """A builder's entry in `BY_BUILDER`, in the module `part` of the folder that defines it."""
    package = importlib.import_module("kelley")
    function = getattr(package, builder) if builder in package.__all__ else None
    module = ".".join([*getattr(function, "__module__", "kelley").split(".")[:2], part])
    found = importlib.util.find_spec(module) and importlib.import_module(module)
    if builder not in (entries := getattr(found, "BY_BUILDER", {})):
        raise ValueError(f"This kelley has no builder {builder!r}. Upgrade it.")
    return entries[builder]


class Fit:
    """Access to the stored arrays. Each builder's reader overrides the results that it has."""

    def __init__(
        self,
        idata: xr.DataTree,
        record: dict[str, Any],
        *,
        latent: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        trust: Any = (),
    ) -> None:
        self.idata, self.record, self.measures, self.context = idata, record, latent or {}, context
        self.builder: str = record["builder"]
        self._trust = trust
        self.posterior = idata["posterior"].to_dataset()
        if not {"chain", "draw"} <= self.posterior.sizes.keys():
            raise ValueError("The posterior has lost its `chain` or `draw` dimension. Keep both.")
        self.size = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        self._draws: dict[str, np.ndarray] = {}
        if unknown := self.measures.keys() - set(self.latent_names):
            raise ValueError(
                f"The fit has no latent {frames.listing(unknown)}. Drop it from `latent`."
            )

    @property
    def latent_names(self) -> list[str]:
        return []

    @cached_property
    def index(self) -> pd.Index:
        """The index of the frame's rows."""
        return decode_index(self.record["index"])

    @cached_property
    def observed(self) -> np.ndarray:
        return self.idata["observed_data"][OBSERVED].to_numpy()

    @cached_property
    def values(self) -> np.ndarray:
        """`observed` by row of the frame, including rows with nothing observed."""
        units = self.data(UNIT_OF_ROW)
        return np.where((units >= 0)[:, None], self.observed[units], np.nan)

    @cached_property
    def weights(self) -> np.ndarray:
        """By row of the frame."""
        return np.ones(len(self.index)) if self.survey is None else self.survey.weights

    @cached_property
    def survey(self) -> SurveyDesign | None:
        """The design that the model was fitted under, by row of the frame."""
        return stored_design(self.idata["constant_data"].data_vars)

    @cached_property
    def sampling(self) -> SurveyDesign | None:
        """For textbook standard errors: the survey, or else clusters from the widest groups."""
        if not self.effects:
            return self.survey
        groupings = (x for own in self.effects.values() for x in own.groups.groupings)
        widest = min(groupings, key=lambda x: len(x.labels))
        # A row that no effect reaches, such as one with a blank group, stands alone.
        codes = np.where(widest.matrix.any(axis=1), widest.codes, -1 - np.arange(len(self.index)))
        return Clustered(self.weights, pd.factorize(codes)[0], np.zeros(len(codes), int))

    @cached_property
    def effects(self) -> dict[str, GroupEffects]:
        """Each predictor's group effects, by the prefix of their names."""
        return {
            prefix: GroupEffects(
                Groups.from_record(
                    x["groupings"], *(self.data(prefix + name) for name in GROUP_DATA)
                ),
                prefix,
                x["latents"],
            )
            for prefix, x in self.record["group_effects"].items()
        }

    def data(self, name: str) -> np.ndarray:
        return self.idata["constant_data"][name].to_numpy()

    def labels(self, dim: str) -> list[str]:
        group = next(group for group in self.idata.children.values() if dim in group.coords)
        return [str(label) for label in group[dim].to_numpy()]

    def draws(self, name: str) -> np.ndarray:
        """A variable's draws, with the chains joined along the first axis."""
        if name not in self._draws:
            if name in self.posterior:
                values = self.posterior[name].transpose("chain", "draw", ...).to_numpy()
                self._draws[name] = values.reshape(self.size, *values.shape[2:])
            elif name in self.idata["constant_data"].data_vars:  # set by `pm.do`
                self._draws[name] = np.broadcast_to(
                    self.data(name), (self.size, *self.data(name).shape)
                )
            else:
                raise ValueError(f"The posterior lacks {name!r}. Sample without `var_names=`.")
        return self._draws[name]

    def new_rows(
        self, new_data: Any, keep_empty: bool = False
    ) -> tuple[pd.DataFrame, dict[str, np.ndarray], NewGroups]:
        frame = self.new_frame(new_data, keep_empty)
        return frame, *self.new_designs(frame)

    def new_frame(self, new_data: Any, keep_empty: bool = False) -> pd.DataFrame:
        """The fit's trusted columns stay trusted in it."""
        frame = frames.read_frame(new_data, keep_empty=True, trust=self._trust)
        trusted = [name for name in self.record["trust"] if frames.column_key(frame, name) in frame]
        return frames.read_frame(
            frame, keep_empty=keep_empty, trust=trusted + frames.trusted(frame)
        )

    def new_designs(self, frame: pd.DataFrame) -> tuple[dict[str, np.ndarray], NewGroups]:
        recipes, groups = self.record["recipes"], NewGroups(self.effects, frame, self.context)
        designs = {name: rebuild(recipe, frame, self.context) for name, recipe in recipes.items()}
        return designs | groups.arrays, groups

    def with_draws(self, draws: Mapping[str, np.ndarray]) -> Self:
        """The fit, with other draws of some variables."""
        result = copy.copy(self)
        result._draws = self._draws | dict(draws)
        return result

    def with_groups(
        self,
        groups: NewGroups,
        rng: np.random.Generator,
        logp: Callable[[np.ndarray, Mapping[str, np.ndarray]], np.ndarray] | None = None,
        chosen: np.ndarray | None = None,
    ) -> Self:
        """The fit, with the effects of some new rows' groups at every draw or the `chosen` ones.

        `logp` takes a batch of draws and of effects, and gives each new row's log-likelihood.
        """
        if not self.effects:
            return self
        keys = (EFFECT, "group_sd", "group_corr")
        names = [x + key for x, own in self.effects.items() for key in keys[: 2 + bool(own.pairs)]]
        draws = {x.name: np.zeros((self.size, *x.shape)) for x in groups.effects.values()}

        def fill(at: np.ndarray, own: np.random.Generator) -> None:
            fitted = {name: as_batch(self.draws(name)[at]) for name in names}
            for name, values in groups.draw(fitted, own, logp and partial(logp, at)).items():
                draws[name][at] = np.moveaxis(values[..., 0], -1, 0)

        rows = len(next(iter(groups.arrays.values())))
        runs = batches(np.arange(self.size) if chosen is None else chosen, rows)
        list(
            in_threads(fill, runs, map(np.random.default_rng, rng.integers(2**63, size=len(runs))))
        )
        return self.with_draws(draws)

    def parameters(self, at: int | np.ndarray) -> dict[str, np.ndarray]:
        """One draw, or a batch of draws, of what the likelihood reads besides per-person values."""
        names = [x for x in self.record["parameters"] if x not in self.record["per_person"]]
        draws = {name: self.draws(name)[at] for name in names}
        draws = {name: as_batch(x) for name, x in draws.items()} if np.ndim(at) else draws
        return draws | self.constants

    @cached_property
    def mean_parameters(self) -> dict[str, np.ndarray]:
        return {x: self.draws(x).mean(axis=0) for x in self.record["parameters"]} | self.constants

    @cached_property
    def constants(self) -> dict[str, np.ndarray]:
        """What the likelihood reads of the fitted sample as a whole."""
        if "spread" not in self.record.get("recipes", ()):
            return {}
        return dict(zip(PATTERNS, patterns_of(self.data("spread"), self.weights), strict=True))

    def for_every_draw(
        self,
        work: Callable[..., np.ndarray],
        shape: tuple[int, ...],
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """Stack `work(at)` over batches of draws; or `work(at, rng)`, each with its own stream."""
        refuse_many_draws(self.size, math.prod(shape), THIN)
        result = np.empty((self.size, *shape))
        runs = batches(np.arange(self.size), math.prod(shape))
        seeds = (
            [] if rng is None else [map(np.random.default_rng, rng.integers(2**63, size=len(runs)))]
        )

        def fill(at: np.ndarray, *stream: np.random.Generator) -> None:
            result[at[0] : at[-1] + 1] = work(at, *stream)

        list(in_threads(fill, runs, *seeds))
        return result

    def thinned(self, count: int) -> np.ndarray:
        """At most `count` draws, evenly spread over the chains."""
        count = min(count, self.size)
        return np.arange(count) * self.size // count

    def by_person(
        self, score: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> xr.DataArray:
        """Pointwise log-likelihoods of some rows, from `score` of a batch of draws."""
        result = self.for_every_draw(score, rows.shape)
        return self.by_draw(result, ("person",), person=self.data(UNIT_OF_ROW)[rows])

    def groups(self, by: Any, size: int) -> tuple[np.ndarray, pd.Index]:
        """The group of each of `size` true values, and the groups' labels."""
        if by is not None:
            self.refuse("by=")
        return np.zeros(size, int), pd.Index(["all"], name="group")

    def default_grouping(self, most: int) -> Any:
        """A covariate that forms at most so many groups, if there is one."""
        return None

    def true_value_name(self, name: str | None) -> str | None:
        """The latent that `name` means, if the model names them."""
        return name

    def true_values(self, name: str | None, new_data: Any) -> pd.DataFrame:
        self.refuse("true_values")

    def true_means(self, name: str | None) -> pd.DataFrame:
        return self.true_values(name, None)[["observed", "mean"]]

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        """The units, and one joint draw of their true values for each `chosen` posterior draw."""
        self.refuse("plausible_values")

    def true_value_labels(self, name: str | None) -> pd.Index:
        return self.true_value_draws(name, np.empty(0, int), np.random.default_rng(0))[0]

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """Each row's log-likelihood at one set of parameters."""
        self.refuse("of=")

    def log_likelihood(self, of: str) -> xr.DataArray:
        self.refuse("log_likelihood")

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        self.refuse("predict")

    def by_draw(self, values: np.ndarray, dims: tuple[str, ...], **coords: Any) -> xr.DataArray:
        """Label an array whose first axis runs over all the draws."""
        samples = {dim: self.posterior[dim].to_numpy() for dim in ("chain", "draw")}
        shape = (*map(len, samples.values()), *values.shape[1:])
        return xr.DataArray(values.reshape(shape), samples | coords, (*samples, *dims))

    def refuse(self, result: str) -> NoReturn:
        raise ValueError(f"`{result}` does not apply to a fit of `{self.builder}`.")
