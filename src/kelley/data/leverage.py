"""Bell and McCaffrey's correction for few clusters: CR2, with Satterthwaite's degrees of freedom.

A fit leans towards each cluster, whose score is then too small. Where the clusters' informations
`H` sum to the identity, a cluster's fitted score is its true one less `H` times the total. CR2
multiplies it by the matrix that would restore its variance if rows were independent and equally
informative whatever their weight. Without weights or strata, that is `(I - H)^(-1/2)`.
"""

import numpy as np
from scipy import sparse

from kelley.data.survey_variance import Clustered

# The clusters of most leverage are corrected, as many as both limits allow.
_MOST_CLUSTERS, _MOST_CELLS = 250, 1_000_000


class Leverage:
    """`roots.T @ roots` is the weighted information in the design's `rows`."""

    def __init__(self, design: Clustered, roots: np.ndarray, rows: np.ndarray) -> None:
        self._design, strata = design, design.stratum_of_cluster
        [self._root], [self._inverse] = _roots((roots.T @ roots)[None])
        roots = roots @ self._inverse
        self._weighted = roots * design.weights[rows, None] ** 0.5
        self._sum, self._strata = (
            sparse.csr_array(
                (np.ones(len(rows)), (x[rows], np.arange(len(rows)))), (x.max() + 1, len(rows))
            )
            for x in (design.cluster, design.stratum)
        )
        traces = self._sum @ np.vecdot(roots, roots)
        count = min(_MOST_CLUSTERS, _MOST_CELLS // self._root.size + 1, len(traces))
        self._chosen = chosen = np.argpartition(-traces, count - 1)[:count]

        # Scores sum to zero, so centring them all on one mean does nothing.
        sizes = design.stratum_sizes[strata[chosen]]
        self._is_centred = centred = (sizes > 1) & (sizes < len(strata))
        self._shares = centred[:, None] * (strata[chosen, None] == strata[chosen]) / sizes
        information, centre = self._grams(roots)
        self._lean = information - centre
        self._own, self._mean = own, mean = self._grams(self._weighted)
        self._total = self._weighted.T @ self._weighted

        # The variances of the true and fitted scores, each centred in its stratum.
        true = own + np.diag(self._shares)[:, None, None] * (mean - 2 * own)
        cross = self._lean @ (own - mean)
        lost = cross + cross.mT - self._lean @ self._total @ self._lean
        root, inverse = _roots(true)
        identity = np.eye(len(self._root))
        values, vectors = np.linalg.eigh(identity - inverse @ lost @ inverse)
        # Where a score is fitted exactly, it says nothing about the variance.
        gains = np.where(values > 1e-7, values, np.inf) ** -0.5
        self._gains = identity + root @ (vectors * (gains - 1)[:, None]) @ vectors.mT @ inverse
        self._gains *= np.where(centred, design.factors[chosen], 1)[:, None, None]

        values, vectors = np.linalg.eigh(information[traces[chosen] > 0.99])
        self.unseen = vectors.mT[values > 1 - 1e-7] @ self._root
        """Directions of the total score that a single cluster determines."""

    def corrected(self, deviations: np.ndarray) -> np.ndarray:
        """The design's `deviations` of the scores, by cluster, enlarged."""
        result, chosen = deviations.copy(), self._chosen
        white = deviations[chosen] @ self._inverse / self._design.factors[chosen, None]
        result[chosen] = np.matvec(self._gains, white) @ self._root
        return result

    def df(self, contrasts: np.ndarray) -> np.ndarray:
        """For the variance of each row of `contrasts` times the total score."""
        contrasts = contrasts @ self._root
        rest = self._sum @ np.square(self._weighted @ contrasts.T)
        rest[self._chosen] = 0
        means, squares = rest.sum(axis=0), self._design.factors**2 @ rest**2
        for at, contrast in enumerate(contrasts):
            pulls = contrast @ self._gains
            own, mean, lean = (np.matvec(x, pulls) for x in (self._own, self._mean, self._lean))
            # The covariance of the terms that are squared.
            cross = lean @ (own - mean).T
            covariance = np.diag(np.vecdot(pulls, own)) + lean @ self._total @ lean.T
            covariance -= cross + cross.T
            covariance -= self._shares * ((own - mean) @ pulls.T + pulls @ own.T)
            means[at] += np.trace(covariance)
            squares[at] += np.square(covariance).sum()
        return np.clip(means**2 / np.maximum(squares, 1e-300), 1, self._design.df)

    def _grams(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each chosen cluster's sum of outer products, and the mean that it is centred on."""
        own = np.array([_gram(roots, self._sum, at) for at in self._chosen])
        mean, strata = np.zeros_like(own), self._design.stratum_of_cluster[self._chosen]
        for at in np.unique(strata[self._is_centred]):
            mean[strata == at] = _gram(roots, self._strata, at) / self._design.stratum_sizes[at]
        return own, mean


def _gram(rows: np.ndarray, groups: sparse.csr_array, at: int) -> np.ndarray:
    part = rows[groups.indices[groups.indptr[at] : groups.indptr[at + 1]]]
    return part.T @ part


def _roots(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric square roots of a stack, and their pseudo-inverses."""
    values, vectors = np.linalg.eigh(matrices)
    lengths = np.sqrt(np.maximum(values, 0))[:, None]
    kept = np.where(lengths > 1e-6 * lengths[..., -1:], lengths, np.inf)
    return (vectors * lengths) @ vectors.mT, (vectors / kept) @ vectors.mT
