"""The results of `mese` and `true_score`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from scipy.stats import qmc

from kelley.data import frames, screening
from kelley.data.blanks import Blanks, Candidates
from kelley.data.distinct_rows import first_of
from kelley.data.labels import decode_index
from kelley.graph.observed import Arrays
from kelley.latent.between import BETWEEN_LEVEL, MEANS, Between, NewMeans, between_index
from kelley.latent.imputed import CANDIDATE
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.items import Items
from kelley.latent.measures.measure import Measure
from kelley.latent.measures.score import Score
from kelley.latent.mixtures import Incomplete, people_of
from kelley.latent.moments import latent_moments
from kelley.latent.posterior import Conditional, People, log_likelihood_of
from kelley.latent.terms import Latent, hints
from kelley.regression.families import family_named
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.groups import LATENT
from kelley.regression.predictor import rebuild
from kelley.results.batches import batches, in_threads
from kelley.results.new_groups import NewGroups
from kelley.results.reader import Fit
from kelley.results.summaries import interval

_CHUNK = 16_384
_SAVED_MEASURES = {"items": Items.from_record, "score": Score.from_record}


class LatentFit(Fit):
    @property
    def latent_names(self) -> list[str]:
        return [saved["name"] for saved in self.record["latents"]]

    @cached_property
    def likelihood(self) -> LatentLikelihood:
        record, latents, column = self.record, [], 0
        for saved in record["latents"]:
            measure = self._measure(saved)
            latents.append(Latent(saved["name"], measure, column, saved["variables"]))
            column += len(measure.columns)
        factors = list(map(tuple, record["factors"]))
        family = record["family"] and family_named(record["family"]).from_record(
            record["family_state"]
        )
        return LatentLikelihood(
            latents,
            record["sampled"],
            family,
            factors,
            record["plain"],
            record["flexible"],
            group_factors=self.effects[""].groups.latent_factors
            if self.builder == "mese" and "" in self.effects
            else (),
            between=list(self.between),
            outcome=record["latent_outcome"],
        )

    @cached_property
    def between(self) -> dict[str, Between]:
        return {term: Between(*saved) for term, saved in self.record["between"].items()}

    @cached_property
    def people(self) -> People:
        """Every row of the frame, including those with nothing observed."""
        stored, incomplete = {name: self.data(name) for name in self.record["stored"]}, None
        if self.blanks:
            candidates = Candidates(*(self.data(CANDIDATE + name) for name in Candidates._fields))
            designs = {name: self.data(CANDIDATE + name) for name in self.record["recipes"]}
            incomplete = _incomplete(self.blanks, candidates, stored, designs)
        return people_of(self.likelihood, self.values, stored, incomplete)

    @cached_property
    def blanks(self) -> Blanks | None:
        return self.record["blanks"] and Blanks.from_record(self.record["blanks"])

    @cached_property
    def is_complete(self) -> np.ndarray:
        """By row: whether it has every covariate."""
        return (
            np.bincount(self.people.incomplete.candidates.owner) == 1
            if self.blanks
            else np.ones(len(self.index), bool)
        )

    def _under(self, likelihood: LatentLikelihood, people: People) -> People:
        return people_of(likelihood, people.values, people.stored, people.incomplete)

    def parameters(self, at: int | np.ndarray, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        """Any sampled latents are cut to `rows`, and run along the last axis."""
        sampled = {name: self.draws(name)[:, rows][at] for name in self.record["sampled"]}
        return super().parameters(at) | sampled

    def conditionals(
        self,
        people: People,
        chosen: np.ndarray,
        uniforms: Callable[[np.ndarray], np.ndarray],
        rows: slice = slice(None),
    ) -> Iterator[Conditional]:
        """For batches of the `chosen` draws. `uniforms` takes a batch's places among them."""
        runs = batches(np.arange(len(chosen)), len(people))
        parameters = (self.parameters(chosen[run], rows) for run in runs)
        return in_threads(people.given, parameters, map(uniforms, runs))

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        likelihood = self.likelihood if self.record["own_priors"] else self.likelihood.integrated()
        return self._under(likelihood, self.people).logp(parameters)

    def latent(self, name: str | None) -> Latent:
        """The latent of that name, or the only one."""
        latents = {latent.name: latent for latent in self.likelihood.latents}
        if not latents:
            raise ValueError("This model has no latent. Build it with `latent=`.")
        if name is None and len(latents) == 1:
            [name] = latents
        if name is None or name not in latents:
            raise ValueError(f"`name` must be one of the latents {frames.listing(latents)}.")
        return latents[name]

    def observed_scores(self, latent: Latent, people: People) -> np.ndarray:
        """Scores that use nothing but the person's own measure."""
        values = people.values[:, latent.columns]
        return latent.measure.observed_score(values, latent.own(self.mean_parameters))

    def measured_rows(self, by_row: np.ndarray) -> np.ndarray:
        """A score in every row that it belongs to, from the rows that hold the measures."""
        return by_row

    def true_value_name(self, name: str | None) -> str:
        return self.latent(name).name

    def default_grouping(self, most: int) -> Any:
        few = (
            by for by, labels in self.record["groups"].items() if len(decode_index(labels)) <= most
        )
        return next(few, None)

    def groups(self, by: Any, size: int) -> tuple[np.ndarray, pd.Index]:
        """From a column of the model, or given labels."""
        if by is None:
            return super().groups(by, size)
        if isinstance(by, str):
            stored = self.record["groups"]
            if by not in stored:
                raise ValueError(
                    f"`by` is {by!r}, but the fit holds groups only for its own covariates "
                    f"({frames.listing(stored) or 'none'}). Pass the labels, as in `by=df[{by!r}]`."
                )
            return self.data("groups")[:, list(stored).index(by)], decode_index(stored[by]).rename(
                by
            )
        if len(by) != len(self.index):
            raise ValueError(
                f"`by` has {len(by):,} labels, but the fit has {len(self.index):,} rows."
            )
        if isinstance(by, pd.Series) and not by.index.equals(self.index):
            raise ValueError("`by` has another index than the fitted rows. Put it in their order.")
        codes, labels = frames.groups(pd.DataFrame({"by": by}), "by")
        return codes, labels.rename(getattr(by, "name", None) or "group")

    def true_values(self, name: str | None, new_data: Any) -> pd.DataFrame:
        several = name is None and len(self.likelihood.latents) > 1
        latents = self.likelihood.latents if several else [self.latent(name)]
        index, people, fit = self.index, self.people, self
        if new_data is not None:
            frame, people, groups = self._new_people(new_data, self._integrated("new_data"))
            index = frame.index
        chosen = self.thinned(
            self.size
            if people.likelihood.sampled
            else max(250, min(2000, 10**6 // len(self.index)))
        )
        if new_data is not None:
            parts = [(np.arange(len(people)), people, dict[str, np.ndarray]())]
            fit = self._among(groups, people, parts, np.random.default_rng(0), chosen)
        # Strata in place of random numbers, so a row's result does not depend on its neighbours.
        uniforms = qmc.LatinHypercube(people.uniform_count, scramble=False, rng=0).random(
            len(chosen)
        )
        size = max(1, _CHUNK * 250 // len(chosen))
        chunks = [slice(start, start + size) for start in range(0, len(people), size)]
        summaries = np.concatenate(
            [fit._summarise(people.rows(rows), rows, latents, chosen, uniforms) for rows in chunks],
            axis=2,
        )
        tables = {}
        for latent, summary in zip(latents, summaries, strict=True):
            columns = dict(zip(("mean", "sd", "lower", "upper", "weight"), summary, strict=True))
            tables[latent.name] = pd.DataFrame(
                {"observed": self.observed_scores(latent, people)} | columns
            )
        table = pd.concat(tables, axis=1) if several else tables[latents[0].name]
        return table.set_axis(index)

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        name, people = self.latent(name).name, self.people
        results = self.conditionals(people, chosen, lambda run: people.uniforms(rng, len(run)))
        return self.index, (draw for result in results for draw in result.draws[name])

    def log_likelihood(self, of: str) -> xr.DataArray:
        if of == "outcome" and not self.likelihood.has_regression:
            raise ValueError('`true_score` has no outcome. Use `of="all"`.')
        people = self._under(self._integrated("log_likelihood"), self.people)
        return log_likelihood_of(self, people, of)

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        frame, people, groups = self._new_people(new_data, self.likelihood, is_predicted=True)
        family, columns = self.likelihood.family or GAUSSIAN, self.labels("column")
        if self.likelihood.has_regression:
            columns = [self.likelihood.outcome or columns[-1]]
        parts = list(self._by_known_latents(frame, people))
        fit, shared = self._among(groups, people, parts, rng), self._shared_by_rows(frame)

        def draw(at: np.ndarray, own: np.random.Generator) -> np.ndarray:
            parameters = Fit.parameters(fit, at)
            values: dict[str, np.ndarray] = defaultdict(partial(np.zeros, (len(at), len(people))))
            for rows, part, known in parts:
                given = part.given(parameters | known, part.uniforms(own, len(at)))
                for name, drawn in given.draws.items():
                    values[name][:, rows] = drawn
            if self.likelihood.has_regression:
                outcome = family.mean if is_mean else partial(family.draw, own)
                return outcome(*people.outcome(parameters, shared(values, at)))[..., None]
            retests = []
            for latent in self.likelihood.latents:
                retest = latent.measure.expected if is_mean else partial(latent.measure.draw, own)
                true = values[latent.name][..., None]
                if latent.measure.is_normal:
                    retests.append(retest(true, latent.own(parameters, people.data)))
                else:
                    each = (latent.own(Fit.parameters(self, one)) for one in at)
                    retests.append(np.array(list(map(retest, true, each, strict=True))))
            return np.concatenate(retests, axis=-1)

        result = self.for_every_draw(draw, (len(people), len(columns)), rng)
        draws = self.by_draw(result, ("row", "column"), column=columns)
        return draws.squeeze("column", drop=True).rename(columns[0]) if len(columns) == 1 else draws

    def _shared_by_rows(self, frame: pd.DataFrame) -> Callable[[Arrays, np.ndarray], Arrays]:
        """What makes new rows' latents, at some draws, agree where they are one person's."""
        return lambda values, at: values

    def _by_known_latents(
        self, frame: pd.DataFrame, people: People
    ) -> Iterator[tuple[np.ndarray, People, dict[str, np.ndarray]]]:
        """Rows that are given the same latents' true values, as people, with those values."""
        true = np.full((len(frame), len(self.latent_names)), np.nan)
        for at, latent in enumerate(self.likelihood.latents):
            is_given = latent.name in frame and latent.name != self.likelihood.outcome
            if is_given and latent.name not in self.labels("column"):
                if latent.name in self.record["shadowed"] and _has_columns(latent.measure, frame):
                    raise ValueError(
                        f"The fitted data had a column {latent.name!r} that the model did not use, "
                        "so it is unclear whether this one holds true values. Drop it to predict "
                        "from the measure, or drop the measure's columns to use it."
                    )
                true[:, at] = screening.measurements(frame, latent.name, allow_missing=True)
        firsts, patterns = first_of(np.isnan(true))
        for pattern, first in enumerate(firsts):
            rows, given = (
                np.flatnonzero(patterns == pattern),
                np.flatnonzero(~np.isnan(true[first])),
            )
            known = {self.latent_names[at]: true[rows, at] for at in given}
            likelihood = self._integrated("predict", known)
            yield rows, self._under(likelihood, people).rows(rows), known

    def _among(
        self,
        groups: NewGroups,
        people: People,
        parts: Sequence[tuple[np.ndarray, People, dict[str, np.ndarray]]],
        rng: np.random.Generator,
        chosen: np.ndarray | None = None,
    ) -> Self:
        """The fit for new people, whose measures also show their new groups' effects."""
        means = NewMeans(self.between, groups, people.stored, self.likelihood.regressors)

        def logp(at: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
            parameters = Fit.parameters(self, at) | dict(effects)
            parameters |= means.of(parameters)
            result = np.zeros((len(at), len(people)))
            for rows, part, known in parts:
                prior = part.likelihood.prior(part.data, parameters, np)
                result[:, rows] = part.logp(parameters | known)
                for name, value in known.items():
                    prior, term = prior.given_indicator({name: 1.0}, value, 0.0, 1.0, np)
                    result[:, rows] += term
            return result

        has_data = any(known for *_, known in parts) or not np.isnan(people.values).all()
        fit = self.with_groups(groups, rng, logp if has_data else None, chosen)
        if not self.between:
            return fit
        own = means.of(Fit.parameters(fit, np.arange(self.size)))[MEANS]
        return fit.with_draws({MEANS: own[..., 0].T})

    def _summarise(
        self, people: People, rows: slice, latents: Any, chosen: np.ndarray, uniforms: np.ndarray
    ) -> np.ndarray:
        """Axes: latent, statistic, person."""
        draws = np.empty((len(latents), len(chosen), len(people)))
        sums, first = np.zeros((len(latents), 3, len(people))), dict[str, np.ndarray]()
        end = 0
        for result in self.conditionals(people, chosen, lambda run: uniforms.T[:, run, None], rows):
            first = first or {name: means[0] for name, means in result.means.items()}
            start, end = end, end + len(result.logp)
            for k, name in enumerate(latent.name for latent in latents):
                moved = result.means[name] - first[name]
                sums[k] += [x.sum(axis=0) for x in (moved, moved**2, result.variances[name])]
                draws[k, start:end] = result.draws[name]
        summaries = []
        for latent, own, (moved, squared, within) in zip(
            latents, draws, sums / len(chosen), strict=True
        ):
            mean, between = first[latent.name] + moved, np.maximum(squared - moved**2, 0)
            sd, rough = np.sqrt(within + between), own.std(axis=0)
            # Strata leave out the far tails, so their draws spread a little less than `sd`.
            spread = np.sqrt(within * special.ndtri(uniforms[:, 0]).var() + between)
            # The moments are exact given each draw, so only the shape comes from the sample.
            ends = mean + spread * (interval(own) - own.mean(axis=0)) / np.where(
                rough > 0, rough, 1
            )
            parameters = Fit.parameters(self, chosen)
            prior = latent_moments(self.likelihood, latent.name, people.data, parameters, np)[
                1
            ].mean(axis=0)
            left = between if latent.name in people.likelihood.sampled else within
            summaries.append([mean, sd, *ends, np.clip(1 - left / np.maximum(prior, 1e-300), 0, 1)])
        return np.array(summaries)

    def _integrated(self, result: str, known: Collection[str] = ()) -> LatentLikelihood:
        likelihood = self.likelihood.integrated(known)
        if len(known) < len(self.latent_names) and (
            self.record["own_priors"] or len(likelihood.sampled) > len(known)
        ):
            raise ValueError(
                f"`{result}` needs latents that can be integrated out, which this model does not "
                "have. `pm.compute_log_likelihood` and `pm.sample_posterior_predictive` work "
                "given its sampled latents."
            )
        return likelihood

    def _new_people(
        self, new_data: Any, likelihood: LatentLikelihood, is_predicted: bool = False
    ) -> tuple[pd.DataFrame, People, NewGroups]:
        is_plain = self.labels("term") == ["Intercept"] and not self.effects
        frame, family = self.new_frame(new_data, is_plain), likelihood.family
        blocks, by_row = list[np.ndarray](), dict[str, np.ndarray]()
        for latent in likelihood.latents:
            measure = latent.measure
            blank = np.full((len(frame), len(measure.columns)), np.nan)
            is_wanted = not (is_predicted and latent.name == likelihood.outcome)
            blocks.append(
                measure.read(frame) if is_wanted and _has_columns(measure, frame) else blank
            )
            own = measure.row_data(frame, is_drawn=is_predicted and not likelihood.has_regression)
            by_row |= {f"{latent.name}_{key}": array for key, array in own.items()}
        if family is not None:
            left, outcome = self.record["outcome"], np.full(len(frame), np.nan)
            if not is_predicted and set(map(str, frame)).issuperset(self.record["outcome_columns"]):
                outcome = family.read(left, frame, context=self.context, new_rows=True)
            blocks.append(outcome)
        values, filled, incomplete = np.column_stack(blocks), frame, None
        if self.blanks:
            evidence = hints(likelihood.latents, values)
            candidates, expanded, filled = self.blanks.candidates(frame, evidence, self.context)
        stored, groups = self.new_designs(filled)
        stored |= by_row
        if self.between:
            stored[BETWEEN_LEVEL] = between_index(self.between, groups.effects[LATENT].groups)
        if self.blanks:
            designs = {
                x: rebuild(y, expanded, self.context) for x, y in self.record["recipes"].items()
            }
            incomplete = _incomplete(self.blanks, candidates, stored, designs)
        return frame, people_of(likelihood, values, stored, incomplete), groups

    def _measure(self, saved: dict[str, Any]) -> Measure:
        for kind in saved.keys() & _SAVED_MEASURES.keys():
            return _SAVED_MEASURES[kind](saved[kind])
        if not isinstance(self.measures.get(saved["name"]), Measure):
            raise ValueError(
                f"{saved['name']!r} has your own measure, {saved['custom']}, and a fit stores no "
                f"code. Pass it again: `latent={{{saved['name']!r}: ...}}`."
            )
        return self.measures[saved["name"]]


def _incomplete(
    blanks: Blanks, candidates: Candidates, stored: Arrays, designs: Arrays
) -> Incomplete:
    by_candidate = {name: array[candidates.owner] for name, array in stored.items()}
    return Incomplete(blanks, candidates, {**by_candidate, **designs})


def _has_columns(measure: Measure, frame: pd.DataFrame) -> bool:
    """New rows may lack a measure altogether. A slip in its name counts, and so is refused."""
    return not set(map(frames.fold, frame)).isdisjoint(map(frames.fold, measure.columns))
