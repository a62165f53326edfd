"""The textbook answers to "how bad are the worst units?" and "did the treatment work?"."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kelley.classical.estimates import wald_rows
from kelley.rates.before_after import treatment_tables
from kelley.rates.panels import is_thin
from kelley.rates.reader import CountFit
from kelley.results.summaries import model_rows


def estimator_tables(fit: CountFit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    if fit.columns.get("treatment") is None:
        yield from _top_tenth_tables(fit, rng)
        return
    yield from treatment_tables(fit, rng)
    quantities = ["effect", "rebound", "rate_ratio"]
    yield model_rows(quantities, np.column_stack([fit.draws(name) for name in quantities]))


def _top_tenth_tables(fit: CountFit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    """The mean true value of the tenth of the units that look highest."""
    units = np.flatnonzero(fit.panel.has_data & (fit.unit_weights > 0))
    counts, sizes = (total[units] for total in fit.panel.totals())
    raw, weights = counts / sizes, fit.unit_weights[units]
    order = np.lexsort((rng.random(len(units)), -raw))
    passed = np.cumsum(weights[order]) - weights[order] / 2
    top = order[: max(1, np.searchsorted(passed, weights.sum() / 10, side="right"))]
    shares = weights[top] / weights[top].sum()

    def noise(rate: np.ndarray) -> np.ndarray:
        return rate * (1 - rate) if fit.builder == "beta_binomial" else rate

    def row(name: str, estimate: float, variance: float) -> pd.DataFrame:
        return wald_rows(name, ["top_tenth"], estimate, np.sqrt(variance))

    yield row("raw", shares @ raw[top], shares**2 @ (noise(raw) / sizes)[top])
    pooled = weights @ counts / (weights @ sizes)
    pooled_variance = noise(pooled) * (weights**2 @ sizes) / (weights @ sizes) ** 2
    yield row("complete pooling", pooled, pooled_variance)

    # Moments give every unit an equal say, so one event in a tiny exposure would set the prior.
    weights = weights * ~is_thin(sizes)
    mean, inverse = np.average(raw, weights=weights), np.average(1 / sizes, weights=weights)
    spread = np.average((raw - mean) ** 2, weights=weights)
    if fit.builder == "beta_binomial":
        between = (spread - noise(mean) * inverse) / max(1 - inverse, 1e-12)
        within = max(noise(mean) - between, 0.0)
    else:
        between, within = spread - np.average(raw / sizes, weights=weights), mean
    if between > 0:
        own = between / (between + within / sizes[top])
        shrunk = mean + own * (raw[top] - mean)
        total = sizes[top] / own + (fit.builder == "beta_binomial")
        yield row("empirical Bayes", shares @ shrunk, shares**2 @ (noise(shrunk) / total))
    else:
        yield row("empirical Bayes", pooled, pooled_variance)

    picked = fit.population.subset(units[top])
    chosen = fit.thinned(max(400, 20_000_000 // len(top)))
    draws = [shares @ values for values in fit.true_draws(picked, chosen, rng)]
    yield model_rows(["top_tenth"], np.array(draws))


BY_BUILDER = {"gamma_poisson": estimator_tables, "beta_binomial": estimator_tables}
