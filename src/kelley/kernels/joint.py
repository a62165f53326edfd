"""A multivariate normal times several sites, integrated for each person.

Expectation propagation replaces each site by a normal factor, which leaves a normal `q`. The
integral is then that of the factors, times the mean under `q` of the product of what they left out.
That mean is expanded in Hermite polynomials, and kept up to pairs of sites and the fourth degree
(Opper, Paquet and Winther 2013). The expansion holds for any factors, so they need not converge,
and the gradient treats them as fixed.
"""

import math

import numpy as np

from kelley.kernels import simd, sites
from kelley.kernels.compiled import INDICES, VECTOR, compiled, helper, inlined
from kelley.kernels.curves import TEST_TYPES, add_item_gradients, fill_cells
from kelley.kernels.outcomes import NO_OUTCOME, outcome_terms, read_outcome
from kelley.kernels.simd import WIDTH, Floats, load, read, store
from kelley.kernels.sites import COARSER, MOST_NODES, get, put
from kelley.kernels.spacing import spacing, whole_test_curvature

_REACH, _SETTLED, _MOST_SWEEPS = 5.2, 0.3, 12
# The places of each site's stack. `_HERMITE` starts six moments, and `_PAIRED` four coefficients.
_MEAN, _PRECISION, _SHIFT, _FIRST, _STEP, _SCALE, _ON_MEAN, _PULL, _SCRATCH = range(9)
_HERMITE, _PAIRED, _PLACES = 9, 15, 19


@compiled(*(VECTOR,) * 6, *TEST_TYPES, INDICES, INDICES, VECTOR, INDICES)
def integrate_jointly(
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    offsets: np.ndarray,
    outcome_slopes: np.ndarray,
    shapes: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
    first_item: np.ndarray,
    cells: np.ndarray,
    outcomes: np.ndarray,
    options: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The weighted total, each person's log integral, eight gradients, and each site's skewness.

    `means` runs by site and then person, and `covariances` by two sites and then person. Any
    outcome is the last site. `cells` has each person's response to each item, as a cell of its own
    site's test, or -1. `options` holds the outcome's family, whether item gradients are wanted,
    and whether to give the expansion's next terms in place of the integrals.
    """
    people, tested, family = len(weights), len(first_item) - 1, options[0]
    size, padded = tested + (family != NO_OUTCOME), people + WIDTH
    test = (slopes, steps, guessing, first_step, is_partial)
    state, covariance = np.empty(WIDTH * size * _PLACES), np.empty(WIDTH * size * size)
    on_covariance, work = np.empty(WIDTH * size * size), np.empty(WIDTH * size * size)
    grids = _plan(means, covariances, people, test, first_item, state, covariance)
    counts, ends = np.zeros(size, np.int64), np.zeros(tested + 1, np.int64)
    for site in range(tested):
        counts[site] = grids[site, 2]
        own = sites.own_test(test, first_item, site)
        ends[site + 1] = ends[site] + counts[site] * (len(own[0]) + len(own[1]))
    table, masses = np.empty(ends[tested]), np.zeros(ends[tested])
    for site in range(tested):
        own = sites.own_test(test, first_item, site)
        for node in range(0, counts[site], WIDTH):
            theta = grids[site, 0] + (simd.positions() + node) * grids[site, 1]
            fill_cells(table, ends[site] + node * (len(own[0]) + len(own[1])), theta, own)

    heights = np.empty((size, WIDTH * MOST_NODES))
    by_site, by_pair = np.empty((2, size, padded)), np.empty((size * size, padded))
    results = np.zeros((4, padded))
    for start in range(0, people, WIDTH):
        outcome = read_outcome(family, (outcomes, offsets, outcome_slopes, shapes), start)
        _start(covariances, people, start, state, covariance)
        logp, weight = simd.full(0.0), read(weights, start)
        for site in range(tested):
            rows = (start, people, len(slopes), first_item[site], first_item[site + 1])
            own_table = table[ends[site] : ends[site + 1]]
            logp += sites.look_up(heights[site], own_table, counts[site] // WIDTH, cells, rows)
            mean = read(means[site * people : (site + 1) * people], start)
            put(state, site * _PLACES + _FIRST, grids[site, 0] - mean)
            put(state, site * _PLACES + _STEP, simd.full(grids[site, 1]))
        logp += _propagate(state, covariance, heights, counts, family, outcome)
        logp += _expand(state, covariance, on_covariance, size)
        if options[2]:
            logp = _next_terms(state, covariance, size)
        store(results, start, logp)

        _pull_back(state, covariance, on_covariance, work, size)
        for site in range(size):
            at = site * _PLACES
            store(by_site, site * padded + start, weight * get(state, at + _ON_MEAN))
            skew = get(state, at + _HERMITE + 2) + 6 * get(state, at + _PAIRED + 2)
            store(by_site, (size + site) * padded + start, skew)
            for other in range(size):
                pair = site * size + other
                store(by_pair, pair * padded + start, weight * get(on_covariance, pair))
            if site == tested or options[1]:
                _weigh_nodes(state, covariance, size, site, heights[site], counts[site], weight)
            if site == tested:
                for node in range(counts[site]):
                    theta = get(state, at + _FIRST) + node * get(state, at + _STEP)
                    _, _, residual, on_shape = outcome_terms(family, outcome, theta)
                    share = load(heights, (site * MOST_NODES + node) * WIDTH)
                    for row, value in enumerate((residual, residual * theta, on_shape), 1):
                        place = row * padded + start
                        store(results, place, load(results, place) + share * value)
            elif options[1]:
                rows = (start, people, len(slopes), first_item[site], first_item[site + 1])
                own_masses = masses[ends[site] : ends[site + 1]]
                sites.add_masses(own_masses, heights[site], counts[site] // WIDTH, cells, rows)

    on_slopes, on_steps, on_guessing = (
        np.zeros(len(slopes)),
        np.zeros(len(steps)),
        np.zeros(len(slopes)),
    )
    for site in range(tested * options[1]):
        own, low, high = (
            sites.own_test(test, first_item, site),
            first_item[site],
            first_item[site + 1],
        )
        gradients = on_slopes[low:high], on_steps[first_step[low] :], on_guessing[low:high]
        for node in range(0, counts[site], WIDTH):
            theta = grids[site, 0] + (simd.positions() + node) * grids[site, 1]
            first = ends[site] + node * (len(own[0]) + len(own[1]))
            add_item_gradients(gradients, masses[first:], theta, own)
    total = 0.0
    for person in range(people):
        total += weights[person] * results[0, person]
    return (
        np.array(total),
        results[0, :people],
        _flattened(by_site[0], people),
        _flattened(by_pair, people),
        results[1, :people],
        results[2, :people],
        results[3, :people],
        on_slopes,
        on_steps,
        on_guessing,
        _flattened(by_site[1], people),
    )


@helper
def _flattened(padded: np.ndarray, people: int) -> np.ndarray:
    result = np.empty(len(padded) * people)
    for row in range(len(padded)):
        for person in range(people):
            result[row * people + person] = padded[row, person]
    return result


@helper
def _start(
    covariances: np.ndarray, people: int, start: int, state: np.ndarray, covariance: np.ndarray
) -> None:
    """Make `q` the prior."""
    for at in range(len(state) // WIDTH):
        put(state, at, simd.full(0.0))
    for pair in range(len(covariance) // WIDTH):
        put(covariance, pair, read(covariances[pair * people : (pair + 1) * people], start))


@helper
def _plan(
    means: np.ndarray,
    covariances: np.ndarray,
    people: int,
    test: tuple,
    first_item: np.ndarray,
    state: np.ndarray,
    covariance: np.ndarray,
) -> np.ndarray:
    """Each item latent's first node, step and count, which serve everyone. The step may be NaN."""
    tested, size = len(first_item) - 1, len(means) // people
    grids, bounds = np.empty((tested, 3)), np.empty((tested, 5))
    for site in range(tested):
        own, steepest = sites.own_test(test, first_item, site), 1e-300
        curvature = 0.0
        for item in range(len(own[0])):
            count = own[3][item + 1] - own[3][item]
            slope = abs(own[0][item]) * (count if own[4][item] else 1)
            steepest, curvature = max(steepest, slope), curvature + slope**2 / 2
        bounds[site, 0], bounds[site, 1] = (
            min(curvature, whole_test_curvature(own, steepest)),
            steepest,
        )
        bounds[site, 2], bounds[site, 3], bounds[site, 4] = math.inf, -math.inf, math.inf
    for start in range(0, people, WIDTH):
        _start(covariances, people, start, state, covariance)
        for site in range(tested):
            mean = read(means[site * people : (site + 1) * people], start)
            reach = _REACH * simd.sqrt(get(covariance, site * size + site))
            bounds[site, 2] = min(bounds[site, 2], simd.smallest(mean - reach))
            bounds[site, 3] = max(bounds[site, 3], simd.largest(mean + reach))
        # No posterior is narrower than with every test at its most informative.
        for site in range(tested):
            _absorb(state, covariance, size, site, simd.full(bounds[site, 0]), simd.full(0.0))
        for site in range(tested):
            bounds[site, 4] = min(
                bounds[site, 4], simd.smallest(get(covariance, site * size + site))
            )
    for site in range(tested):
        curvature, steepest = bounds[site, 0], simd.full(bounds[site, 1])
        precision = simd.full(max(1 / bounds[site, 4] - curvature, 0.0))
        step = COARSER * simd.smallest(spacing(precision, curvature, steepest, math.inf))
        wanted = (bounds[site, 3] - bounds[site, 2]) / step
        is_possible = 0 < wanted < MOST_NODES - WIDTH
        count = WIDTH * (int(wanted) // WIDTH + 1) if is_possible else WIDTH
        grids[site, 0] = (bounds[site, 2] + bounds[site, 3] - (count - 1) * step) / 2
        grids[site, 1], grids[site, 2] = step if is_possible else math.nan, count
    return grids


@inlined
def _absorb(
    state: np.ndarray,
    covariance: np.ndarray,
    size: int,
    site: int,
    precision: Floats,
    shift: Floats,
) -> Floats:
    """Multiply `q` by `exp(shift x - precision x^2 / 2)`. Gives the fall in its determinant."""
    fall = 1.0 + precision * get(covariance, site * size + site)
    inverse = 1.0 / fall
    move = (shift - precision * get(state, site * _PLACES + _MEAN)) * inverse
    for i in range(size):
        put(state, i * _PLACES + _SCRATCH, get(covariance, i * size + site))
    for i in range(size):
        column = get(state, i * _PLACES + _SCRATCH)
        put(state, i * _PLACES + _MEAN, get(state, i * _PLACES + _MEAN) + column * move)
        column *= precision * inverse
        for j in range(size):
            less = column * get(state, j * _PLACES + _SCRATCH)
            put(covariance, i * size + j, get(covariance, i * size + j) - less)
    return fall


@helper
def _propagate(
    state: np.ndarray,
    covariance: np.ndarray,
    heights: np.ndarray,
    counts: np.ndarray,
    family: int,
    outcome: tuple,
) -> Floats:
    """Fit the factors, and give the log integral without the pairs' terms.

    A last pass leaves each site's Hermite moments in `state`, and its nodes' masses in `heights`.
    """
    size, logp, fall, is_last = len(counts), simd.full(0.0), simd.full(1.0), False
    for sweep in range(_MOST_SWEEPS + 1):
        moved = simd.full(0.0)
        for site in range(size):
            at, base = site * _PLACES, site * MOST_NODES
            mean, variance = get(state, at + _MEAN), get(covariance, site * size + site)
            old_precision, old_shift = get(state, at + _PRECISION), get(state, at + _SHIFT)
            # The cavity is `q` without this site's factor.
            precision = 1.0 / variance - old_precision
            centre, peak = (mean / variance - old_shift) / precision, simd.full(0.0)
            if family != NO_OUTCOME and site == size - 1:
                first, step, counts[site], peak = sites.fill_outcome(
                    heights[site], family, outcome, centre, 1.0 / precision
                )
                put(state, at + _FIRST, first)
                put(state, at + _STEP, step)
            first, step, per_sd = (
                get(state, at + _FIRST),
                get(state, at + _STEP),
                1.0 / simd.sqrt(variance),
            )
            mass = m1 = m2 = m3 = m4 = m5 = m6 = simd.full(0.0)
            distance, x, bend = first - centre, (first - mean) * per_sd, -0.5 * precision
            for node in range(base, base + counts[site]):
                weight = simd.exp(get(heights, node) + bend * distance * distance)
                mass, m1, m2 = mass + weight, m1 + weight * x, m2 + weight * x * x
                if is_last:
                    put(heights, node, weight)
                    weight *= x * x * x
                    m3, m4 = m3 + weight, m4 + weight * x
                    m5, m6 = m5 + weight * x * x, m6 + weight * x * x * x
                distance, x = distance + step, x + step * per_sd
            share = 1.0 / mass
            m1, m2 = m1 * share, m2 * share
            if is_last:
                m3, m4, m5, m6 = m3 * share, m4 * share, m5 * share, m6 * share
                higher = (m4 - 6 * m2 + 3.0, m5 - 10 * m3 + 15 * m1, m6 - 15 * m4 + 45 * m2 - 15.0)
                for degree, moment in enumerate((m1, m2 - 1.0, m3 - 3 * m1) + higher):  # noqa: RUF005
                    put(state, at + _HERMITE + degree, moment)
                put(state, at + _SCALE, share)
                area = mass * step * per_sd * (1 / math.sqrt(2 * math.pi))
                logp += peak + simd.log(area) + 0.5 * precision * centre * centre
                logp += 0.5 * mean * (old_shift - mean / variance) + 0.0 * area
                continue
            # A factor that widened `q` could leave another site without a proper cavity.
            spread = simd.maximum(m2 - m1 * m1, 1e-4)
            own = simd.maximum(1.0 / (variance * spread) - precision, 0.0)
            shift = (mean + m1 / per_sd) * (own + precision) - centre * precision
            change = _absorb(state, covariance, size, site, own - old_precision, shift - old_shift)
            put(state, at + _PRECISION, own)
            put(state, at + _SHIFT, shift)
            moved = simd.maximum(
                simd.maximum(simd.absolute(m1), simd.absolute(change - 1.0)), moved
            )
            fall *= change
        if is_last:
            break
        # What is left after a sweep is a small share of what it moved.
        is_last = sweep == _MOST_SWEEPS - 1 or not simd.any_above(moved, _SETTLED)
    return logp - 0.5 * simd.log(fall)


@helper
def _expand(
    state: np.ndarray, covariance: np.ndarray, on_covariance: np.ndarray, size: int
) -> Floats:
    """The pairs' terms. Leaves the gradient of all but the factors' integral, on `q`'s moments."""
    total = simd.full(0.0)
    for i in range(size):
        for j in range(i):
            per_sds = 1.0 / simd.sqrt(get(covariance, i * size + i) * get(covariance, j * size + j))
            rho, power, slope = (
                get(covariance, i * size + j) * per_sds,
                simd.full(1.0),
                simd.full(0.0),
            )
            for degree in range(4):
                one, other = i * _PLACES + degree, j * _PLACES + degree
                left, right = get(state, one + _HERMITE), get(state, other + _HERMITE)
                slope += left * right * power
                power *= rho * (1 / (degree + 1))
                total += left * right * power
                put(state, one + _PAIRED, get(state, one + _PAIRED) + right * power)
                put(state, other + _PAIRED, get(state, other + _PAIRED) + left * power)
            put(on_covariance, i * size + j, 0.5 * slope * per_sds)
            put(on_covariance, j * size + i, 0.5 * slope * per_sds)
    for i in range(size):
        at, variance = i * _PLACES, get(covariance, i * size + i)
        rest = _constant(state, at)
        on_mean, on_log_sd = rest * get(state, at + _HERMITE), rest * get(state, at + _HERMITE + 1)
        for degree in range(4):
            on_mean += get(state, at + _PAIRED + degree) * get(state, at + _HERMITE + degree + 1)
            on_log_sd += get(state, at + _PAIRED + degree) * get(state, at + _HERMITE + degree + 2)
        put(state, at + _SCRATCH, on_mean / simd.sqrt(variance))
        put(on_covariance, i * size + i, 0.5 * on_log_sd / variance)
    return total


@inlined
def _constant(state: np.ndarray, at: int) -> Floats:
    """Of the polynomial by which the other sites reweight this one's nodes."""
    rest = simd.full(1.0)
    for degree in range(at, at + 4):
        rest -= get(state, degree + _PAIRED) * get(state, degree + _HERMITE)
    return rest


@helper
def _pull_back(
    state: np.ndarray, covariance: np.ndarray, on: np.ndarray, work: np.ndarray, size: int
) -> None:
    """From `_expand`'s gradients on the moments of `q`, to the whole gradient on the prior's."""
    for i in range(size):
        at, moved = i * _PLACES, simd.full(0.0)
        precision = get(state, at + _PRECISION)
        for k in range(size):
            moved += get(covariance, i * size + k) * get(state, k * _PLACES + _SCRATCH)
        pull = get(state, at + _SHIFT) - precision * get(state, at + _MEAN)
        put(state, at + _PULL, pull)
        put(state, at + _ON_MEAN, pull + get(state, at + _SCRATCH) - precision * moved)
    # Twice: multiply by the transpose of `I - covariance @ precisions`, and transpose.
    for source, result in ((on, work), (work, on)):
        for i in range(size):
            for j in range(size):
                total = simd.full(0.0)
                for k in range(size):
                    total += get(covariance, i * size + k) * get(source, k * size + j)
                less = get(state, i * _PLACES + _PRECISION) * total
                put(result, j * size + i, get(source, i * size + j) - less)
    for i in range(size):
        for j in range(size):
            one, other = i * _PLACES, j * _PLACES
            left, right = get(state, one + _PULL), get(state, other + _PULL)
            value = (
                left * (get(state, other + _ON_MEAN) - right) + get(state, one + _ON_MEAN) * right
            )
            kept = get(covariance, i * size + j) * get(state, other + _PRECISION) - 1.0 * (i == j)
            value += get(state, one + _PRECISION) * kept
            put(on, i * size + j, get(on, i * size + j) + 0.5 * value)


@helper
def _weigh_nodes(
    state: np.ndarray,
    covariance: np.ndarray,
    size: int,
    site: int,
    masses: np.ndarray,
    count: int,
    weight: Floats,
) -> None:
    """Turn a site's masses into the gradient on its log-likelihood at each node."""
    at, per_sd = site * _PLACES, 1.0 / simd.sqrt(get(covariance, site * size + site))
    x, rest = (get(state, at + _FIRST) - get(state, at + _MEAN)) * per_sd, _constant(state, at)
    step, weight = get(state, at + _STEP) * per_sd, weight * get(state, at + _SCALE)
    for node in range(count):
        factor = rest
        for degree, value in enumerate(sites.hermite(x + node * step)):
            factor += get(state, at + _PAIRED + degree) * value
        put(masses, node, get(masses, node) * factor * weight)


@helper
def _next_terms(state: np.ndarray, covariance: np.ndarray, size: int) -> Floats:
    """The pairs' fifth and sixth degrees, and the triples' terms up to the fourth."""
    total, rho = simd.full(0.0), np.empty(len(covariance))
    for i in range(size):
        for j in range(size):
            product = get(covariance, i * size + i) * get(covariance, j * size + j)
            put(rho, i * size + j, get(covariance, i * size + j) / simd.sqrt(product))
    for i in range(size):
        for j in range(i):
            one, other, own = (
                i * _PLACES + _HERMITE - 1,
                j * _PLACES + _HERMITE - 1,
                get(rho, i * size + j),
            )
            total += get(state, one + 5) * get(state, other + 5) * _term(own, 5)
            total += get(state, one + 6) * get(state, other + 6) * _term(own, 6)
            for k in range(j):
                # Each way of joining the three sites by `a`, `b` and `c` links.
                for a, b, c in np.ndindex(5, 5, 5):
                    if 0 < a + b <= 4 and 0 < a + c <= 4 and 0 < b + c <= 4:
                        links = _term(get(rho, i * size + k), b) * _term(get(rho, j * size + k), c)
                        moments = get(state, one + a + b) * get(state, other + a + c)
                        moments *= get(state, k * _PLACES + _HERMITE - 1 + b + c)
                        total += moments * links * _term(own, a)
    return total


@inlined
def _term(rho: Floats, power: int) -> Floats:
    """`rho**power / power!`."""
    result = simd.full(1.0)
    for factor in range(1, power + 1):
        result *= rho * (1 / factor)
    return result
