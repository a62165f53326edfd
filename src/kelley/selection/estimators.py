"""The textbook corrections for range restriction, computed and resampled from cross-products."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kelley.classical.correlations import thorndike_a, thorndike_c
from kelley.classical.estimates import rows, wald_rows
from kelley.classical.validity import impute_validity, restore_range
from kelley.data.survey_variance import SurveyDesign
from kelley.results.summaries import interval, model_rows
from kelley.selection.applicants import invert, moment_root
from kelley.selection.reader import SelectionFit

_RESAMPLES, _MOST_BLOCKS, _IMPUTATIONS = 2000, 1000, 1000
_STEP = 1e-4


def estimator_tables(fit: SelectionFit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    predictors, is_binary = fit.labels("predictor"), fit.record["family"] == "bernoulli"
    # On a pass/fail outcome, the formulas estimate the correlation with the 0/1 value.
    target = "point_biserial" if is_binary else "validity"
    quantities = [f"{target}[{name}]" for name in predictors]
    formulas = _Formulas(fit)
    estimates = formulas.estimates(*(total[None] for total in formulas.totals))
    varied = formulas.bootstrap(rng) if fit.sampling is None else formulas.nudged(fit.sampling)
    resampled = formulas.estimates(*varied)
    for name, [estimate] in estimates.items():
        draws = resampled[name]
        if fit.sampling is None:
            table = rows(name, quantities, estimate, draws.std(axis=0), *interval(draws))
        else:
            errors = np.linalg.norm(draws - estimate, axis=0) / _STEP
            table = wald_rows(name, quantities, estimate, errors, fit.sampling.df)
        if not np.isnan(estimate).all():
            yield table[~np.isnan(estimate)]

    if fit.survey is None and not fit.record["has_summary"]:
        columns = fit.data("design")[:, 1:]
        pooled = impute_validity(columns, fit.outcome, imputations=_IMPUTATIONS, seed=rng)
        yield rows("multiple imputation", quantities, *(x[: len(predictors)] for x in pooled))
    for variable in dict.fromkeys([target, "validity"]):
        draws = fit.draws(variable)
        # A correlation's posterior has a long tail towards zero, which drags its mean down: with
        # a tenth selected, the mean's RMSE is 8% above EM's and the median's 2%.
        table = model_rows([f"{variable}[{name}]" for name in predictors], draws)
        yield table.assign(estimate=np.median(draws, axis=0))


class _Formulas:
    """Works on (1, whitened basis, outcome), summed over the selected and over the others."""

    def __init__(self, fit: SelectionFit) -> None:
        self.fit, seen = fit, fit.seen
        self.inverse = invert(moment_root(fit.basis[seen]))
        whitened, outcome = fit.basis @ self.inverse, fit.outcome[seen]
        standard = np.nan_to_num((fit.outcome - outcome.mean()) / outcome.std())
        self.table = np.column_stack([whitened, standard])

        def loadings(columns: np.ndarray) -> np.ndarray:
            return whitened[seen, 1:].T @ (columns[seen] - columns[seen].mean(axis=0)) / seen.sum()

        self.term_count = len(fit.labels("term"))
        self.predictors = loadings(fit.data("design")[:, 1 : self.term_count])
        self.selector = None
        if fit.record["selected_on"] is not None:
            self.selector = loadings(fit.data("selector")[:, None])
        selected, others = ((self.table.T * fit.weights * x) @ self.table for x in (seen, ~seen))
        everyone = (selected + others)[:-1, :-1]
        if fit.record["has_summary"]:
            everyone = self._products(fit.data("applicant_summary"))
        self.totals = selected, everyone

    def bootstrap(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rubin's Bayesian bootstrap, which cannot lose a rare group as resampling rows can."""
        selected = _reweighted(self.table[self.fit.seen], rng)
        if self.fit.record["has_summary"]:
            drawn = rng.integers(self.fit.size, size=_RESAMPLES)
            return selected, self._products(self.fit.roots[drawn])
        others = _reweighted(self.table[~self.fit.seen, :-1], rng)
        return selected, selected[:, :-1, :-1] + others

    def nudged(self, survey: SurveyDesign) -> tuple[np.ndarray, np.ndarray]:
        """The totals, moved a little along each axis of their design-based covariance."""
        order, seen = self.table.shape[1], self.fit.seen[:, None]
        first, second = np.triu_indices(order)
        products = self.table[:, first] * self.table[:, second]
        covariance = survey.variance(np.hstack([products * seen, products]))
        values, vectors = np.linalg.eigh(covariance)
        steps = (_STEP * vectors * np.sqrt(np.maximum(values, 0))).T.reshape(len(values), 2, -1)
        changes = np.zeros((len(values), 2, order, order))
        changes[..., first, second] = changes[..., second, first] = steps
        moves = 0.0 if self.fit.record["has_summary"] else 1.0
        return self.totals[0] + changes[:, 0], self.totals[1] + moves * changes[:, 1, :-1, :-1]

    def estimates(self, selected: np.ndarray, everyone: np.ndarray) -> dict[str, np.ndarray]:
        """Each estimator by resample and predictor, NaN where it is not defined."""
        selected, applicants = _covariance(selected), _covariance(everyone)
        within, sd = selected[:, :-1, :-1], np.sqrt(selected[:, -1, -1:])
        cross = selected[:, :-1, -1] / sd
        sds = {
            "selected_sd": _sds(within, self.predictors),
            "applicant_sd": _sds(applicants, self.predictors),
        }
        raw = np.clip(cross @ self.predictors / sds["selected_sd"], -1, 1)

        kept = [at for at in self.fit.record["kept"][1:] if at < self.term_count]
        count, to_raw = len(kept), self.inverse[1 : len(kept) + 1, 1 : len(kept) + 1]
        precision = np.linalg.inv(within[:, :count, :count])
        slopes, unique = np.full((2, len(raw), self.term_count), np.nan)
        slopes[:, kept] = np.matvec(to_raw @ precision, cross[:, :count])
        unique[:, kept] = slopes[:, kept] / _sds(precision, to_raw.T)
        slopes[:, self.fit.record["entangled"]] = unique[:, self.fit.record["entangled"]] = np.nan
        semipartial = np.clip(unique[:, 1:], -1, 1)
        on_semipartial = thorndike_a(np.nan_to_num(semipartial), **sds)
        results = {
            "uncorrected": raw,
            "semipartial": semipartial,
            "standardized coefficient": slopes[:, 1:] * sds["selected_sd"],
            "Thorndike A": thorndike_a(raw, **sds),
            "Thorndike A on semipartial": np.where(np.isnan(semipartial), np.nan, on_semipartial),
        }
        if self.selector is not None:
            spread = _sds(within, self.selector)
            overlap = (within @ self.selector)[..., 0] @ self.predictors / sds["selected_sd"]
            results["Thorndike C"] = thorndike_c(
                raw,
                predictor_with_selector=np.clip(overlap / spread, -1, 1),
                outcome_with_selector=np.clip(cross @ self.selector / spread, -1, 1),
                applicant_sd=_sds(applicants, self.selector),
                selected_sd=spread,
            )
        line = np.linalg.solve(within, cross[..., None])[..., 0]
        restored = restore_range(line, cross, applicants)
        return results | {"EM": restored @ self.predictors / sds["applicant_sd"]}

    def _products(self, roots: np.ndarray) -> np.ndarray:
        whitened = roots @ self.inverse
        return whitened.mT @ whitened


def _reweighted(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cross-products under exponential weights. Many rows are first summed in random blocks."""
    count, order = min(len(table), _MOST_BLOCKS), table.shape[1]
    size = -(-len(table) // count)
    padded = np.zeros((size * count, order))
    padded[: len(table)] = table[rng.permutation(len(table))]
    blocks = padded.reshape(size, count, order).swapaxes(0, 1)
    products, sizes = blocks.mT @ blocks, blocks[:, :, 0].sum(axis=1)
    # A block varies as the sum of its rows would, and so does the number of rows in all.
    mean = products.sum(axis=0) / len(table)
    centred = (products - sizes[:, None, None] * mean).reshape(count, -1)
    weights = rng.standard_exponential((_RESAMPLES, count))
    shift = (weights @ centred / (weights @ sizes)[:, None]).reshape(-1, order, order)
    return (mean + shift) * rng.gamma(len(table), size=(_RESAMPLES, 1, 1))


def _covariance(products: np.ndarray) -> np.ndarray:
    moments = products / products[:, :1, :1]
    return moments[:, 1:, 1:] - moments[:, 1:, :1] * moments[:, :1, 1:]


def _sds(covariance: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    return np.sqrt((covariance @ loadings * loadings).sum(axis=1))


BY_BUILDER = {"range_restriction": estimator_tables}
