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


def outcome_logp(
    family, outcome, predictor, residual_sd=None, nu=4.0, dispersion=0.4, cutpoint=(-1.0, 0.2, 0.9)
):
    if family is None or np.isnan(outcome):
        return 0.0
    if family == "gaussian":
        return stats.norm.logpdf(outcome, predictor, residual_sd)
    if family == "student":
        return stats.t.logpdf(outcome, nu, predictor, residual_sd)
    if family == "bernoulli":
        return special.log_expit((2 * outcome - 1) * predictor)
    if family == "negbinomial":
        shape, odds = 1 / dispersion, predictor + np.log(dispersion)
        ways = -special.betaln(shape, outcome + 1) - np.log(shape + outcome)
        return ways + outcome * special.log_expit(odds) + shape * special.log_expit(-odds)
    if family == "ordinal":
        with np.errstate(divide="ignore"):
            logp = item_logp(np.ravel(predictor), "graded", 1.0, cutpoint)[:, int(outcome)]
        return logp.reshape(np.shape(predictor))
    return outcome * predictor - np.exp(np.minimum(predictor, 700)) - special.gammaln(outcome + 1)


def log_tilt(x, skew, tails):
    """As `docs/computation.md` defines it."""
    excess = np.hypot(1, x) - 1
    return (skew * x / 2 - tails) * excess + tails * x**2 / 2


def flexible_logpdf(standard, asymmetry, tails):
    """The flexible distribution with mean 0 and SD 1."""
    grid = np.linspace(-120, 120, 24001)
    weights = (asymmetry * (1 - tails), tails)
    heights = log_tilt(grid, *weights) - grid**2 / 2
    shares = special.softmax(heights)
    mean, sd = shares @ grid, np.sqrt(np.cov(grid, aweights=shares, ddof=0))
    x = mean + sd * standard
    return log_tilt(x, *weights) - x**2 / 2 + np.log(sd / 0.01) - special.logsumexp(heights)


def posterior(items, responses, mean, sd, extra=lambda theta: 0.0, nodes=1501, reach=12):
    """The log integral, a dense grid and its weights. `items` lists (kind, a, steps, c)."""

    def heights(theta):
        total = stats.norm.logpdf(theta, mean, sd) + extra(theta)
        for item, response in zip(items, responses, strict=True):
            if not np.isnan(response):
                total = total + item_logp(theta, *item)[:, int(response)]
        return total

    grid = np.linspace(mean - reach * sd - 25, mean + reach * sd + 25, nodes)
    for _ in range(2):
        rough = heights(grid)
        kept = grid[rough > rough.max() - 40]
        step = grid[1] - grid[0]
        grid = np.linspace(kept[0] - step, kept[-1] + step, nodes)
    fine = heights(grid)
    return special.logsumexp(fine) + np.log(grid[1] - grid[0]), grid, special.softmax(fine)
