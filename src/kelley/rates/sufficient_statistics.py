"""A panel of counts reduced to the few numbers that its total log-likelihood needs."""

import numpy as np

from kelley.data.distinct_rows import first_of

# On a span of 2 in log exposure, 16 Chebyshev nodes give log(1 + x) to a relative 1e-13.
_NODES, _SPAN = 16, 2.0


def tally(weights: np.ndarray, group: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """The weight, group and count of each distinct pair."""
    first, codes = first_of(group, counts)
    return [np.bincount(codes, weights), group[first], counts[first]]


def stable_units(
    weights: np.ndarray, events: np.ndarray, exposure: np.ndarray, pattern: np.ndarray
) -> list[np.ndarray]:
    """Fewer units with the same `stable_total`: its weights, events, exposure and pattern.

    Where all of a unit's cells share a pattern, it enters only through a smooth function of its
    log exposure. Any number of such units are replaced by that function's interpolation nodes.
    """
    main = pattern[np.arange(len(pattern)), exposure.argmax(axis=1)]
    is_plain = ((pattern == main[:, None]) | (exposure == 0)).all(axis=1) & exposure.any(axis=1)
    merged = np.zeros_like(exposure)
    merged[:, 0] = exposure.sum(axis=1)
    exposure = np.where(is_plain[:, None], merged, exposure)
    pattern = np.where(is_plain[:, None], main[:, None], pattern)
    first, codes = first_of(exposure, pattern)
    masses = np.array([np.bincount(codes, weights), np.bincount(codes, weights * events)])
    exposure, pattern, plain = exposure[first], pattern[first], np.flatnonzero(is_plain[first])

    span, within = np.divmod(np.log(exposure[plain, 0]) / _SPAN, 1)
    _, group = first_of(pattern[plain, 0], span)
    is_crowded = np.bincount(group)[group] > _NODES
    plain, span, within = plain[is_crowded], span[is_crowded], within[is_crowded]
    leaders, group = first_of(group[is_crowded])
    angles = np.pi * (np.arange(_NODES) + 0.5) / _NODES
    node_masses, x = np.zeros((2, len(leaders), _NODES)), 2 * within - 1
    polynomial, previous = np.ones(len(x)), x
    for degree in range(_NODES):
        moments = np.array([np.bincount(group, own * polynomial) for own in masses[:, plain]])
        node_masses += moments[..., None] * np.cos(degree * angles) * (2 if degree else 1) / _NODES
        polynomial, previous = 2 * x * polynomial - previous, polynomial
    nodes = np.zeros((len(leaders) * _NODES, exposure.shape[1]))
    nodes[:, 0] = np.exp(_SPAN * (span[leaders, None] + (1 + np.cos(angles)) / 2)).ravel()

    kept = np.delete(np.arange(len(exposure)), plain)
    return [
        *np.concatenate([masses[:, kept], node_masses.reshape(2, -1)], axis=1),
        np.concatenate([exposure[kept], nodes]),
        np.concatenate([pattern[kept], pattern[plain[leaders]].repeat(_NODES, axis=0)]).ravel(),
    ]
