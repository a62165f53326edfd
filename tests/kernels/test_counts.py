"""The count kernels against brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from kelley.kernels import counts as kernels
from kelley.rates.sufficient_statistics import stable_units

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("base", [1e-3, 0.7, 11.9, 12.1, 1e4, 1e9, 1e16])
@pytest.mark.parametrize("count", [0, 1, 7, 5000])
def test_rising_factorials_keep_their_precision(base, count):
    steps = np.arange(count)
    total, _, [slope] = kernels.log_rising([1.0], [base], [0], [float(count)])
    assert_allclose(total, np.log1p(steps / base).sum(), rtol=1e-12, atol=1e-11)
    assert_allclose(base * slope, -(steps / (base + steps)).sum(), rtol=1e-11, atol=1e-11)


def integrate(predictor, shapes, counts):
    cells = len(counts)
    arrays = counts[None], np.ones((1, cells)), np.arange(cells)
    return kernels.drifting([1.0], predictor, shapes, *arrays)


@given(seeds, st.floats(-1.7, 5), st.floats(-1.7, 5), st.floats(-3, 6))
def test_the_integral_is_accurate_for_any_counts_and_shapes(seed, log_shape, log_drift, log_mean):
    rng = np.random.default_rng(seed)
    shape, drift, cells = 10**log_shape, 10**log_drift, rng.integers(1, 8)
    means = 10**log_mean * rng.lognormal(0, 1, cells)
    counts = rng.poisson(means * rng.lognormal(0, 1, cells) * (rng.random(cells) > 0.2)) * 1.0
    total, _, _, _, mean, variance, mode, curvature = integrate(
        np.log(means), [shape, drift], counts
    )
    z = np.linspace(-12, 12, 6001)
    width = 0.1 * min(curvature[0] ** -0.5, 1)
    z = z[mode + width * np.sinh(z) < 60]
    log_u = mode + width * np.sinh(z)
    u = np.exp(log_u)
    heights = shape * (np.log(shape) + log_u - u) - special.gammaln(shape) + counts.sum() * log_u
    heights -= np.log1p(means * u[:, None] / drift) @ (drift + counts)
    heights += np.log(width * np.cosh(z) * (z[1] - z[0]))
    shares = special.softmax(heights)
    assert_allclose(total, special.logsumexp(heights), rtol=0, atol=1e-6)
    assert_allclose(mean, shares @ u, rtol=1e-5)
    assert_allclose(variance, shares @ (u - shares @ u) ** 2, rtol=1e-4)


def test_huge_shapes_give_the_poisson_limit():
    total, *_ = integrate(np.log([2.0, 5.0]), [1e15, 1e15], np.array([3.0, 4.0]))
    assert total == pytest.approx(-7, abs=1e-6)


@pytest.mark.parametrize("shape", [1e-5, 0.0, -1.0, -np.inf, np.nan])
def test_what_cannot_be_integrated_is_nan(shape):
    assert np.isnan(integrate(np.zeros(2), [shape, 3.0], np.zeros(2))[0])


@given(seeds, st.booleans())
def test_gradients_match_differences(seed, drifts):
    rng = np.random.default_rng(seed)
    exposure = rng.lognormal(size=(11, 3)) * (rng.random((11, 3)) > 0.2)
    counts, weights = rng.poisson(3 * exposure) * 1.0, rng.random(11)
    rest = counts if drifts else counts.sum(axis=1), exposure, rng.integers(0, 4, 33)
    kernel = kernels.drifting if drifts else kernels.stable_total
    point = np.append(rng.normal(size=4), rng.lognormal(1, 1, 1 + drifts))

    def evaluate(at):
        return kernel(weights, at[:4], at[4:], *rest)

    steps = 1e-5 * np.eye(len(point))
    differences = [(evaluate(point + step)[0] - evaluate(point - step)[0]) / 2e-5 for step in steps]
    assert_allclose(np.concatenate(evaluate(point)[2:4]), differences, rtol=1e-4, atol=1e-4)


@given(seeds, st.floats(-2, 12))
def test_a_few_nodes_stand_in_for_any_number_of_exposures(seed, log_shape):
    rng, units, shape = np.random.default_rng(seed), 3000, 10**log_shape
    exposure = rng.lognormal(0, 2, (units, 2))
    pattern = rng.integers(0, 2, (units, 1)).repeat(2, axis=1)
    pattern[:20, 1] = 2
    weights, events, predictor = rng.random(units), rng.poisson(5, units), rng.normal(size=3)
    few_weights, *few = stable_units(weights, events, exposure, pattern)
    expected = (exposure * np.exp(predictor)[pattern]).sum(axis=1)
    total, *_ = kernels.stable_total(few_weights, predictor, [shape], *few)
    assert len(few_weights) < 300
    assert_allclose(total, -weights @ ((shape + events) * np.log1p(expected / shape)), rtol=1e-11)
