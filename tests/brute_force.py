"""Item curves and integrals from their textbook definitions, sharing no code with the package."""

import numpy as np
from scipy import special, stats


def item_logp(theta, kind, a, steps, c=0.0):
    """Log-probabilities (node, category), in extended precision where differences cancel."""
    logits = np.longdouble(a) * (np.asarray(theta)[:, None] - np.asarray(steps))
    if kind in ("pcm", "gpcm"):
        sums = np.column_stack([np.zeros(len(logits)), logits.cumsum(axis=1)]).astype(float)
        return sums - special.logsumexp(sums, axis=1, keepdims=True)
    ones, zeros = np.ones((len(logits), 1)), np.zeros((len(logits), 1))
    above = np.hstack([ones, c + (1 - c) / (1 + np.exp(-logits)), zeros])
    below = np.hstack([zeros, (1 - c) / (1 + np.exp(logits)), ones])
    chances = np.where(above[:, :-1] < 0.5, -np.diff(above), np.diff(below))
    return np.log(chances).astype(float)


def outcome_logp(family, outcome, predictor, sd=None, nu=4.0):
    if family is None or np.isnan(outcome):
        return 0.0
    if family == "gaussian":
        return stats.norm.logpdf(outcome, predictor, sd)
    if family == "student":
        return stats.t.logpdf(outcome, nu, predictor, sd)
    if family == "bernoulli":
        return special.log_expit((2 * outcome - 1) * predictor)
    return outcome * predictor - np.exp(np.minimum(predictor, 700)) - special.gammaln(outcome + 1)


def posterior(items, responses, mean, sd, extra=lambda theta: 0.0, nodes=1501):
    """The log integral, a dense grid and its weights. `items` lists (kind, a, steps, c)."""

    def heights(theta):
        total = stats.norm.logpdf(theta, mean, sd) + extra(theta)
        for item, response in zip(items, responses, strict=True):
            if not np.isnan(response):
                total = total + item_logp(theta, *item)[:, int(response)]
        return total

    grid = np.linspace(mean - 12 * sd - 25, mean + 12 * sd + 25, nodes)
    for _ in range(2):
        rough = heights(grid)
        kept = grid[rough > rough.max() - 40]
        step = grid[1] - grid[0]
        grid = np.linspace(kept[0] - step, kept[-1] + step, nodes)
    fine = heights(grid)
    return special.logsumexp(fine) + np.log(grid[1] - grid[0]), grid, special.softmax(fine)
