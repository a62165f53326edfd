"""Find the items whose answers run against the rest of the test.

A plain rest score will not do. An adaptive test follows a right answer with harder items, so
sound items correlate negatively with it. A likelihood is not misled by how items were picked,
so ability is taken from a rough item response model whose slopes may have either sign.
"""

from typing import Any

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse.csgraph import connected_components

# A reversed item's loading is below this, and its evidence this many standard errors below 0.
_LOADING = -0.1
_STANDARD_ERRORS = 3.5
_MOST_RESPONSES = 1_000_000
_NODES = np.linspace(-4, 4, 25)
_BASIS = np.stack([_NODES, np.ones_like(_NODES)])
# Weak normal priors on each slope and intercept keep rarely seen items finite.
_PRIOR_MEAN, _PRIOR_SD = np.array([[1.0], [0.0]]), np.array([[1.0], [4.0]])


def reversed_items(
    responses: np.ndarray, tops: np.ndarray, slopes: np.ndarray, locations: np.ndarray
) -> dict[int, float]:
    """Return each clearly reversed item's correlation with the ability that the others show.

    ``responses`` are rows by items, from 0 to each item's entry in ``tops``, with NaN for blanks.
    ``slopes`` and ``locations`` are NaN for estimated items.
    """
    excess = np.count_nonzero(~np.isnan(responses)) / _MOST_RESPONSES
    if excess > 1:
        # At random, since every n-th row could be one booklet. The seed keeps the verdict stable.
        responses = responses[np.random.default_rng(0).random(len(responses)) < 1 / excess]
    answered = ~np.isnan(responses)
    scores = np.where(answered, responses, 0)
    counts = np.maximum(answered.sum(axis=0), 1)
    centred = answered * (scores - scores.sum(axis=0) / counts)
    spreads = np.sqrt((centred**2).sum(axis=0) / counts)
    z = centred / np.where(spreads > 0, spreads, 1)
    # In most tests no item opposes even the plain rest score, which spares them the model.
    if (z.sum(axis=1) @ z - (z**2).sum(axis=0) > -1e-6).all():
        return {}

    model = _RoughModel(scores, answered * tops)
    # Slopes are held at first, or an adaptive test's hard items can settle facing backwards.
    start, _ = model.fit(np.tile(_PRIOR_MEAN, len(tops)), held=slice(None))
    best, least_loss = model.fit(start, held=[])
    signs, found = _majority_signs(best[0], answered, ~np.isnan(slopes)), {}
    for item in np.flatnonzero(signs * best[0] * spreads < _LOADING).tolist():
        # The score test overstates the evidence where answers decided the later items and those
        # are estimated too, so a likelihood ratio has the last word.
        if (correlation := model.opposition(best, item, signs[item])) and (
            answered.all()
            or model.fit(_flattened(best, item), held=[item])[1] - least_loss
            > _STANDARD_ERRORS**2 / 2
        ):
            found[item] = correlation
    if found or answered.all() or np.isnan(slopes).any():
        return found
    # A bank's known parameters show reversals that its answers alone leave open.
    unit = max(locations.std(), 1 / np.median(slopes))
    known = np.stack([slopes * unit, slopes * (locations.mean() - locations)])
    correlations = {item: model.opposition(known, item, 1) for item in range(len(tops))}
    return {item: r for item, r in correlations.items() if r < _LOADING}


def _flattened(parameters: np.ndarray, item: int) -> np.ndarray:
    flat = parameters.copy()
    flat[0, item] = 0
    return flat


class _RoughModel:
    """Binomial items with a slope and an intercept each, and a standard normal ability."""

    def __init__(self, scores: np.ndarray, trials: np.ndarray) -> None:
        self.scores, self.answered = scores, trials > 0
        self.counts = sparse.hstack(list(map(sparse.csr_array, (scores, trials - scores))), "csr")
        # In steps of about a standard error, common and rare items converge together.
        self.step = 1 / np.sqrt(1 + trials.sum(axis=0) / 4)

    def posterior(self, parameters: np.ndarray, counts: Any) -> tuple[np.ndarray, float]:
        """Return each person's weights on the nodes, and the marginal log-likelihood."""
        logits = parameters.T @ _BASIS
        joint = counts @ special.log_expit(np.vstack([logits, -logits])) - _NODES**2 / 2
        peak = joint.max(axis=1, keepdims=True)
        weights = np.exp(joint - peak)
        total = weights.sum(axis=1, keepdims=True)
        return weights / total, (peak + np.log(total)).sum()

    def opposition(self, parameters: np.ndarray, item: int, sign: float) -> float:
        """Return an item's correlation with ability from the rest if clearly negative, else 0."""
        rows = self.answered[:, item]
        if rows.sum() < _STANDARD_ERRORS**2:
            return 0.0
        weights, _ = self.posterior(_flattened(parameters, item), self.counts[rows])
        own, rest = self.scores[rows, item], sign * weights @ _NODES
        products = (own - own.mean()) * (rest - rest.mean())
        # This standard error holds for lopsided items too, where 1 / sqrt(n) is too small.
        if rest.std() < 1e-6 or products.sum() >= -_STANDARD_ERRORS * np.linalg.norm(products):
            return 0.0
        return float(products.mean() / (own.std() * rest.std()))

    def fit(self, start: np.ndarray, held: list[Any] | slice) -> tuple[np.ndarray, float]:
        """Return the best slopes and intercepts, and their loss. ``held`` slopes stay at start."""
        steps = np.stack([self.step, self.step])
        steps[0, held] = 0

        def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = start + steps * move.reshape(2, -1)
            weights, log_likelihood = self.posterior(parameters, self.counts)
            right, wrong = np.split(self.counts.T @ weights, 2)
            residuals = right - (right + wrong) * special.expit(parameters.T @ _BASIS)
            z = (parameters - _PRIOR_MEAN) / _PRIOR_SD
            gradient = steps * (z / _PRIOR_SD - _BASIS @ residuals.T)
            return (z**2).sum() / 2 - log_likelihood, gradient.ravel()

        options = {"maxiter": 200, "gtol": 0.02}
        best = optimize.minimize(
            loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        return start + steps * best.x.reshape(2, -1), best.fun


def _majority_signs(slopes: np.ndarray, answered: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return the direction of most slopes. Booklets that share no item each have their own."""
    taken = answered.astype(np.float32)
    count, booklet = connected_components(taken.T @ taken > 0, directed=False)
    votes, signs = np.sign(slopes), np.ones(len(slopes))
    for members in (booklet == label for label in range(count)):
        majority = votes[members].sum() or votes[members & fixed].sum() or votes[members][0]
        signs[members] = np.sign(majority)
    return signs
