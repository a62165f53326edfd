"""Batches of draws, on threads, give what one draw at a time does."""

import numpy as np
import pytest

import kelley as kl
from kelley.results.batches import in_threads
from kelley.results.reader import read_fit
from kelley.results.summaries import interval
from tests.fixtures.make import FOLDER


@pytest.mark.parametrize(
    "name",
    ["mese", "mese_score_bernoulli", "true_score", "mese_ceiling_counts", "mese_ordinal_schools"],
)
def test_a_batch_is_its_draws_one_by_one(name):
    fit = read_fit(kl.load(FOLDER / f"{name}.nc"))
    chosen = np.array([3, 0, 17])
    uniforms = fit.people.uniforms(np.random.default_rng(0), len(chosen))
    together = fit.people.given(fit.parameters(chosen), uniforms)
    for place, at in enumerate(chosen):
        alone = fit.people.given(fit.parameters(at), uniforms[:, place])
        np.testing.assert_allclose(together.logp[place], alone.logp)
        for many, one in zip(together[1:], alone[1:], strict=True):
            np.testing.assert_allclose(many["skill"][place], one["skill"], rtol=1e-6)


def test_threads_keep_the_order_and_read_ahead_only_a_little():
    numbers = iter(range(10**6))
    results = in_threads(lambda number: 2 * number, numbers)
    assert [next(results) for _ in range(50)] == list(range(0, 100, 2))
    results.close()
    assert next(numbers) < 5000


@pytest.mark.parametrize("shape", [(1,), (2, 3), (7,), (400, 2, 3)])
def test_intervals_are_numpys_quantiles(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    draws.flat[-1] = np.nan if len(shape) > 1 else 0
    expected = np.quantile(draws, [0.055, 0.945], axis=0, method="hazen")
    np.testing.assert_allclose(interval(draws), expected)
