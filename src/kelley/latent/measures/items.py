"""A latent measured by test items."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.kernel_ops import CompiledOp
from kelley.graph.precomputed import shared
from kelley.kernels.curves import Test, information, log_probabilities
from kelley.latent.measures.item_curves import item_logp
from kelley.latent.measures.item_table import (
    BINARY_KINDS,
    ItemTable,
    check_item_arguments,
    read_items,
    table_from_parameters,
)
from kelley.latent.measures.long_files import by_person
from kelley.latent.measures.measure import Measure, Parameters
from kelley.latent.measures.ml_scores import expected_scores, ml_scores
from kelley.latent.measures.population import Population
from kelley.regression.ordered import add_ordered
from kelley.regression.priors import Prior, Priors

_COMMON_SLOPE_KINDS = ("rasch", "pcm")
# The variance of a logistic's best normal approximation, 1.7 squared.
_LOGISTIC_VARIANCE = 2.9
_POPULATION = np.linspace(-4, 4, 24)
_POPULATION_SHARES = np.exp(-(_POPULATION**2) / 2) / np.exp(-(_POPULATION**2) / 2).sum()


class Items(Measure):
    """Responses to binary or ordered items, with logistic curves.

    Parameters
    ----------
    columns
        The frame's item columns. A blank cell was not administered.
    kind
        `"rasch"`, `"2pl"`, `"3pl"`, `"graded"`, `"pcm"` or `"gpcm"`, or a mapping by item.
    parameters
        A frame indexed by item, with columns `a`, `b`, `c`, or `b1`, `b2`, ... for steps. Items
        that it lists are fixed, and set the latent's scale. The rest are estimated.
    scaling
        1 or 1.7, the constant that the table's slopes assume. Required with `parameters`.
    categories
        The response codes from lowest to highest, for all items or as a mapping by item. Required
        wherever they would be a guess.
    missing
        Other codes, each mapped to `"blank"` or `"wrong"`.
    steps
        `"b - d"` or `"b + d"`: how the table's location `b` and steps `d1`, `d2`, ... combine.
        Required when `parameters` has both. NAEP and TIMSS use `"b - d"`.

    Notes
    -----
    Estimated items add the variables `discrimination`, `difficulty`, `guessing` and `threshold`.

    Examples
    --------
    >>> import kelley as kl
    >>> items = kl.Items(["q1", "q2", "q3"], kind="3pl", missing={8: "blank", 9: "wrong"})
    """

    nodes = 193

    def __init__(
        self,
        columns: Sequence[Any],
        kind: str | Mapping[Any, str] = "2pl",
        parameters: Any = None,
        scaling: float | None = None,
        categories: Any = None,
        missing: Mapping[Any, str] | None = None,
        *,
        steps: str | None = None,
    ) -> None:
        self.columns = columns if isinstance(columns, str) else list(columns)
        self._given = copy.deepcopy(
            {"kind": kind, "parameters": parameters, "scaling": scaling, "steps": steps}
        )
        self._coding = copy.deepcopy({"categories": categories, "missing": missing})
        check_item_arguments(self.columns, **self._given, **self._coding)

    @property
    def has_curves(self) -> bool:  # type: ignore[override]
        return type(self).logp is Items.logp

    @staticmethod
    def from_long(
        frame: Any, *, person: Any, item: Any, response: Any, **options: Any
    ) -> tuple[Items, pd.DataFrame]:
        """The items of a file with one row for each response, and a frame with one for each person.

        The frame keeps every column that has one value for each person. `options` are those of
        `Items`.

        >>> import pandas as pd, kelley as kl
        >>> long = pd.DataFrame({"id": [1, 1, 2], "q": ["a", "b", "a"], "right": [1, 0, 1]})
        >>> items, people = kl.Items.from_long(long, person="id", item="q", response="right")
        >>> people.fillna(-1).to_numpy().tolist()
        [[1.0, 1.0, 0.0], [2.0, 1.0, -1.0]]
        """
        columns, people = by_person(frame, person, item, response)
        return Items(columns, **options), people

    @cached_property
    def table(self) -> ItemTable:
        """Settled by `bind`. Before that, only fixed items have one."""
        return table_from_parameters(self.columns, **self._given)

    @classmethod
    def from_table(cls, table: ItemTable) -> Items:
        items = cls.__new__(cls)
        items.columns, items.table = table.names, table
        items.sets_location = bool(table.fixed.any())
        items.sets_scale = items.sets_location or bool(items._are(*_COMMON_SLOPE_KINDS).any())
        if items.sets_location:
            items.origin = float(np.nanmean(table.steps))
            items.unit = float(np.exp(-np.nanmean(np.log(table.a))))
        return items

    def bind(self, frame: pd.DataFrame) -> tuple[Items, np.ndarray]:
        if not hasattr(self, "_given"):
            return self, self.read(frame)
        responses, table = read_items(frame, self.columns, **self._given, **self._coding)
        return self.from_table(table), responses

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return self.table.recode(frame)

    def parameters(self, priors: Priors) -> dict[str, TensorVariable]:
        names, owners = np.array(self.table.names), self._owners
        has_slope, guesses, is_difficulty, is_threshold = self._estimated
        made: dict[str, TensorVariable] = {}

        def add(key: str, labels: np.ndarray, default: Prior, **options: Any) -> None:
            if len(labels):
                made[key] = priors.variable(key, default, labels.tolist(), **options)

        prior = partial(pm.LogNormal, mu=shared(-np.log(self.unit)), sigma=1.0)
        add("discrimination", names[has_slope], prior, dim="item", bounds=(0, np.inf))
        prior = partial(pm.Beta, alpha=5.0, beta=17.0)
        add("guessing", names[guesses], prior, dim="item", bounds=(0, 1))
        slopes = self._slopes(made, pt)
        prior = partial(self._steps_prior, slopes, is_difficulty)
        add("difficulty", names[owners][is_difficulty], prior, dim="item")
        numbers = np.arange(len(owners)) - self.first_step[owners] + 1
        labels = np.array([f"{item}:{at}" for item, at in zip(names[owners], numbers, strict=True)])
        ordered = np.where(self._are("graded")[owners], owners, -1)[is_threshold]
        prior = partial(self._steps_prior, slopes, is_threshold)
        add("threshold", labels[is_threshold], prior, dim="item_step", ordered=ordered)
        return made

    def curves(self, parameters: Parameters, xp: Any = np) -> Test:
        """Every item's curve, as the kernels take it, from the estimated items' parameters."""
        _, guesses, is_difficulty, is_threshold = self._estimated
        table, owners = self.table, self._owners
        steps = table.steps[owners, np.arange(len(owners)) - self.first_step[owners]]
        estimated_steps = {"difficulty": is_difficulty, "threshold": is_threshold}
        return (
            self._slopes(parameters, xp),
            _merged(steps, estimated_steps, parameters, xp),
            _merged(np.nan_to_num(table.c), {"guessing": guesses}, parameters, xp),
            self.first_step,
            self._are("pcm", "gpcm").astype(np.int64),
        )

    def logp(
        self, values: TensorVariable, latent: TensorVariable, parameters: Parameters
    ) -> TensorVariable:
        return item_logp(values, latent, self.curves(parameters, pt), self._are("3pl"))

    def draw(
        self, rng: np.random.Generator, latent: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        [logp] = log_probabilities(latent[:, 0], *self.curves(parameters))
        # Each item's probabilities sum to 1, so item j's part of the running sum starts at j.
        running = np.exp(logp).cumsum(axis=1)
        items = np.arange(len(self.columns))
        first_cell, counts = self.first_step[:-1] + items, np.diff(self.first_step)
        targets = (items + rng.random((len(latent), len(items))))[:, np.repeat(items, counts + 1)]
        return np.minimum(np.add.reduceat(running < targets, first_cell, axis=1, dtype=int), counts)

    def expected(self, latent: np.ndarray, parameters: Parameters) -> np.ndarray:
        return expected_scores(latent[:, 0], self.curves(parameters))

    def observed_score(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        return ml_scores(values, self.curves(parameters))

    def marginal_reliability(self, population: Population, parameters: Parameters) -> Any:
        is_seen = ~np.isnan(population.values)
        tested = is_seen.any(axis=1)
        theta = population.mean(tested) + pt.sqrt(population.variance(tested)) * _POPULATION
        *curves, first_step, is_partial = self.curves(parameters, pt)
        ratio = population.sd**2 * CompiledOp(information.path, (0,))(
            theta,
            population.units.means(is_seen, tested),
            *curves,
            shared(first_step),
            shared(is_partial),
        )
        return (ratio / (1 + ratio) * _POPULATION_SHARES).sum()

    def to_record(self) -> dict[str, Any]:
        return {"items": self.table.to_json()} if type(self) is Items else super().to_record()

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Items:
        return cls.from_table(ItemTable.from_json(saved))

    def reparametrised(
        self, variables: Mapping[str, str], values: Parameters, point: Parameters
    ) -> dict[str, TensorVariable]:
        """3PL items by the logits of the share who fail, and of the share of passes that are luck.

        Data fix the first far better than difficulty or guessing, which halves a sampler's
        steps. The map is two shears, so it keeps volumes.
        """
        _, guesses, is_difficulty, _ = self._estimated
        names = f"{variables.get('guessing')}_logodds__", f"{variables.get('difficulty')}_z__"
        shapes = [np.shape(point.get(name, 0)) for name in names]
        if shapes != [(guesses.sum(),), (is_difficulty.sum(),)]:
            return {}
        at = shared(np.flatnonzero(guesses[self._owners][is_difficulty]))
        lucky, failing = (values[name] for name in names)
        # Not `pt.softplus`, which runs element by element when `fit` converts the draws.
        unable = failing[at].inc(pt.log1p(pt.exp(lucky)))
        return dict(zip(names, (lucky - pt.log1p(pt.exp(unable[at])), unable), strict=True))

    @cached_property
    def first_step(self) -> np.ndarray:
        return np.cumsum([0, *(len(codes) - 1 for codes in self.table.codes)])

    @cached_property
    def _owners(self) -> np.ndarray:
        """The item that each step belongs to."""
        return np.repeat(np.arange(len(self.columns)), np.diff(self.first_step))

    @cached_property
    def _estimated(self) -> tuple[np.ndarray, ...]:
        """Which slopes, guessing parameters, difficulties and thresholds are estimated."""
        free, is_binary = ~self.table.fixed, self._are(*BINARY_KINDS)
        return (
            free & ~self._are(*_COMMON_SLOPE_KINDS),
            free & self._are("3pl"),
            (free & is_binary)[self._owners],
            (free & ~is_binary)[self._owners],
        )

    def _are(self, *kinds: str) -> np.ndarray:
        return np.array([kind in kinds for kind in self.table.kinds])

    def _slopes(self, parameters: Parameters, xp: Any) -> Any:
        anchors = self.table.a[self.table.fixed & self._are(*_COMMON_SLOPE_KINDS)]
        known = np.nan_to_num(self.table.a, nan=np.median(anchors) if len(anchors) else 1.0)
        return _merged(known, {"discrimination": self._estimated[0]}, parameters, xp)

    def _steps_prior(
        self, slopes: TensorVariable, chosen: np.ndarray, name: str, dims: Any
    ) -> TensorVariable:
        """A prior on the logit of the share who fail each step, which barely depends on the slope.

        A graded item has one such logit and positive gaps either side, so its steps stay ordered.
        """
        owners = self._owners[chosen]
        counts = np.diff(self.first_step)[owners]
        offsets = np.flatnonzero(chosen) - self.first_step[owners] - counts // 2
        is_gap = self._are("graded")[owners] & (offsets != 0)
        spread = pt.sqrt(slopes[shared(owners)] ** -2 + shared(self.unit**2 / _LOGISTIC_VARIANCE))
        return add_ordered(name, offsets * is_gap, shared(self.origin), spread, dims)

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["guessing"] >= 0] if "guessing" in parameters else []


def _merged(
    known: np.ndarray, estimated: Mapping[str, np.ndarray], parameters: Parameters, xp: Any
) -> Any:
    """`known`, with each named parameter's values put where its mask is true."""
    masks = {name: mask for name, mask in estimated.items() if mask.any()}
    for name, mask in masks.items():
        if mask.all():
            return parameters[name]
    constant = shared if xp is pt else np.asarray
    if not masks:
        return constant(known)
    places, size = np.arange(len(known)), len(known)
    for mask in masks.values():
        places[mask], size = size + np.arange(mask.sum()), size + mask.sum()
    pool = xp.concatenate([constant(np.nan_to_num(known)), *(parameters[name] for name in masks)])
    return pool[constant(places)]
