"""The kernels against brute force, over wide ranges of tests, people and outcomes."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kelley.kernels import simd
from kelley.kernels.adaptive import integrate
from kelley.kernels.outcomes import COUNTS, NO_OUTCOME
from kelley.kernels.packing import pack
from kelley.kernels.tabulated import integrate_tabulated, tabulate
from kelley.regression.families import family_named
from tests import brute_force

FAMILIES = (None, "bernoulli", "poisson", "student", "negbinomial", "ordinal")


class Problem:
    def __init__(
        self,
        items,
        responses,
        means,
        sds,
        family=None,
        outcomes=np.nan,
        offsets=0,
        slopes=0,
        tilt=(),
        **parameters,
    ):
        self.items, self.responses, self.family = items, np.array(responses, float), family
        n = len(self.responses)
        self.outcomes, self.weights = np.zeros(n) + outcomes, np.linspace(0.5, 2, n)
        self.line, self.parameters = [np.zeros(n) + x for x in (offsets, slopes)], parameters
        form, self.code = (*self.line, 0.0, 0.0), NO_OUTCOME
        if family is not None:
            kind = family_named(family).with_values(np.arange(4.0), "y")
            filled, self.code = np.nan_to_num(self.outcomes), kind.kernel
            form = kind.kernel_form(filled, *self.line, parameters, np)
        self.moments = [np.zeros(n) + x for x in (means, np.square(sds), *form[:3])]
        self.tilt = tilt
        standardising = -self.moments[0] / self.moments[1] ** 0.5, self.moments[1] ** -0.5
        self.moments += (
            [np.zeros(n) + x for x in (*standardising, *tilt)] if tilt else [np.empty(0)] * 4
        )
        self.constant = np.where(np.isnan(self.outcomes), 0.0, form[3])
        self.curves = [
            np.array([item[1] for item in items], float),
            np.array([step for item in items for step in item[2]], float),
            np.array([item[3] for item in items], float),
        ]
        first_step = np.cumsum([0, *(len(item[2]) for item in items)])
        self.layout = [first_step, np.array([item[0] == "gpcm" for item in items], int)]
        self.packed = pack(self.responses, first_step)

    def inputs(self, parameters=None):
        options = np.array([self.code, 1])
        parameters = parameters or [*self.moments, *self.curves]
        return [self.weights, *parameters, *self.layout, *self.packed, self.outcomes, options]

    def adaptive(self, parameters=None, probabilities=()):
        return integrate(*self.inputs(parameters), np.array(probabilities, float))

    def stored(self):
        table = tabulate(self.responses, (*self.curves, *self.layout), self.packed, bool(self.tilt))
        return integrate_tabulated(*self.inputs(), *table)

    def exact(self, person):
        mean, variance, offset, slope = (x[person] for x in (*self.moments[:2], *self.line))

        def outcome(theta):
            standard = (theta - mean) / variance**0.5
            return brute_force.log_tilt(standard, *self.tilt or (0, 0)) + brute_force.outcome_logp(
                self.family,
                self.outcomes[person],
                offset + slope * theta,
                **self.parameters,
            )

        return brute_force.posterior(
            self.items,
            self.responses[person],
            mean,
            variance**0.5,
            outcome,
            1501 + 8000 * (self.family == "student" or bool(self.tilt)),
            50 if self.tilt else 12,
        )

    def check(self, people=None):
        people = list(people or range(len(self.responses)))
        expected = [self.exact(person)[0] - self.constant[person] for person in people]
        adaptive = self.adaptive()
        np.testing.assert_allclose(adaptive[1][people], expected, rtol=0, atol=1e-6)
        assert adaptive[0] == pytest.approx(self.weights @ adaptive[1])
        if self.items and self.code not in COUNTS:
            for ours, theirs in zip(self.stored(), adaptive, strict=False):
                np.testing.assert_allclose(
                    ours, theirs, rtol=1e-5, atol=1e-5 / self.moments[1].min()
                )
            np.testing.assert_allclose(self.stored()[1][people], expected, rtol=0, atol=1e-6)


def random_problem(seed, n_items, n_people, steepest, sd, shift, family, tilt=()):
    rng = np.random.default_rng(seed)
    items = []
    for kind in rng.choice(["2pl", "3pl", "graded", "gpcm"], n_items):
        steps = rng.normal(0, 1.5, rng.integers(2, 6) if kind[0] == "g" else 1)
        guessing = rng.uniform(0.02, 0.4) * (kind == "3pl")
        slope = np.exp(rng.uniform(np.log(0.2), np.log(steepest)))
        items.append((kind, slope, np.sort(steps) if kind == "graded" else steps, guessing))
    means, sds = rng.normal(shift, 1, n_people), sd * rng.uniform(0.5, 1.5, n_people)
    theta = rng.normal(means, sds)
    responses = np.empty((n_people, n_items))
    for at, item in enumerate(items):
        # The first person answers at random, which no curve expects.
        logp = brute_force.item_logp(theta, *item) * (np.arange(n_people) > 0)[:, None]
        responses[:, at] = (logp + rng.gumbel(size=logp.shape)).argmax(axis=1)
    responses[rng.random(responses.shape) < 0.2] = np.nan
    offsets, slopes = rng.normal(0, 1, n_people), rng.normal(0, 2, n_people)
    outcomes = np.full(n_people, np.nan)
    if family == "bernoulli":
        outcomes = rng.integers(0, 2, n_people).astype(float)
    elif family in ("poisson", "negbinomial"):
        outcomes = rng.poisson(np.exp(np.minimum(offsets + slopes * theta, 12))).astype(float)
    parameters = {}
    if family == "negbinomial":
        parameters = {"dispersion": np.exp(rng.uniform(-9, 2))}
    if family == "ordinal":
        parameters = {"cutpoint": np.sort(rng.normal(0, 2, 3))}
        outcomes = rng.integers(0, 4, n_people).astype(float)
    if family == "student":
        parameters = {"residual_sd": np.exp(rng.uniform(-1, 1)), "nu": np.exp(rng.uniform(0, 5))}
        outcomes = offsets + slopes * theta + rng.standard_t(2, n_people)
    outcomes[-1] = np.nan
    return Problem(
        items, responses, means, sds, family, outcomes, offsets, slopes, tilt, **parameters
    )


TILTS = st.builds(
    lambda share, tails: (share * (1 - tails), tails), st.floats(-1, 1), st.floats(-0.3, 0.99)
)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    n_items=st.integers(1, 14),
    log_sd=st.floats(-2, 0.7),
    family=st.sampled_from(FAMILIES),
    tilt=TILTS,
)
def test_tilted_integrals_match_brute_force(seed, n_items, log_sd, family, tilt):
    random_problem(seed, n_items, 4, 4.0, np.exp(log_sd), 0.0, family, tilt).check()


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n_items=st.integers(0, 14),
    steepest=st.floats(0.5, 12),
    log_sd=st.floats(-4, 1.3),
    shift=st.floats(-6, 6),
    family=st.sampled_from(FAMILIES),
)
def test_integrals_match_brute_force(seed, n_items, steepest, log_sd, shift, family):
    random_problem(seed, n_items, 5, steepest, np.exp(log_sd), shift, family).check()


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_rows_give_the_same_integrals(family):
    problem = random_problem(1, 25, 3001, 3.0, 1.0, 0.0, family)
    assert len(problem.packed.entries) < 0.7 * np.isfinite(problem.responses).sum()
    problem.check(people=[0, 1, 1500, 2999, 3000])


@pytest.mark.parametrize("family", FAMILIES)
def test_batches_of_people_add_up_to_the_whole(family):
    problem = random_problem(5, 6, 7001, 3.0, 1.0, 0.0, family)
    problem.check(people=[0, 2335, 2336, 4671, 4672, 7000])
    parts = []
    for rows in np.array_split(np.arange(7001), 7):
        means, variances, *outcome = (x[rows] for x in (*problem.moments[:2], *problem.line))
        given = means, variances**0.5, family, problem.outcomes[rows], *outcome
        part = Problem(problem.items, problem.responses[rows], *given, **problem.parameters)
        part.weights = problem.weights[rows]
        parts.append(part.adaptive())
    for at in (0, 11, 12, 13):
        expected = sum(part[at] for part in parts)
        np.testing.assert_allclose(problem.adaptive()[at], expected, rtol=1e-6, atol=1e-3)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    family=st.sampled_from(FAMILIES),
    log_sd=st.floats(-2, 0.7),
    tilt=st.sampled_from([(), (0.5, 0.3), (-1.0, -0.2)]),
)
def test_gradients_match_finite_differences(seed, family, log_sd, tilt):
    problem = random_problem(seed, 8, 300, 4.0, np.exp(log_sd), 0.0, family, tilt)
    parameters, rng = [*problem.moments, *problem.curves], np.random.default_rng(seed)
    gradients = problem.adaptive()[2:14]
    for at, (value, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        direction = rng.normal(size=len(value)) * np.minimum(np.abs(value), 1)
        # Large counts make totals in the millions, whose rounding would swamp a smaller step.
        totals = [
            problem.adaptive([*parameters[:at], value + size * direction, *parameters[at + 1 :]])[0]
            for size in (1e-5, -1e-5)
        ]
        scale = np.abs(gradient * direction).sum()
        assert (totals[0] - totals[1]) / 2e-5 == pytest.approx(
            gradient @ direction, abs=2e-4 * scale + 1e-3
        )


def test_a_test_of_1300_items_does_not_underflow():
    rng = np.random.default_rng(0)
    items = [("3pl", rng.uniform(1, 3), [rng.normal()], 0.2) for _ in range(1300)]
    problem = Problem(items, rng.random((2, 1300)) < [[0.45], [0.97]], 0.0, 1.0)
    assert problem.adaptive()[1][0] < np.log(np.finfo(float).tiny)
    problem.check()


def test_people_far_from_their_prior_and_the_items():
    items = [("2pl", 8.0, [step], 0.0) for step in np.linspace(-1, 1, 30)]
    responses = np.array([np.ones(30), np.zeros(30), np.arange(30) < 15] * 3)
    Problem(items, responses, np.repeat([-4.0, 4.0, 30.0], 3), np.repeat([1, 0.3, 2], 3)).check()


def test_narrow_and_wide_people_share_a_vector():
    problem = random_problem(2, 6, 200, 2.0, 1.0, 0.0, None)
    problem.moments[1][::2] = 1e-6
    problem.check(people=range(0, 200, 25))
    whole = problem.adaptive()[11]
    parts = []
    for half in (0, 1):
        weights = problem.weights.copy()
        problem.weights = weights * (np.arange(200) % 2 == half)
        parts.append(problem.adaptive()[11])
        problem.weights = weights
    np.testing.assert_allclose(whole, sum(parts), rtol=1e-8)


@pytest.mark.parametrize("nu", [1.0, 6.0, 200.0])
def test_outliers_that_make_a_second_peak(nu):
    outcomes, items = [0.0, 4, 7, 9, 12, -20], [("2pl", 1.0, [0.0], 0.0)]
    Problem(
        items, [[1]] * 6, 0.0, 1.0, "student", outcomes, 0.0, 1.0, residual_sd=0.05, nu=nu
    ).check()


def test_counts_in_the_millions():
    items = [("2pl", 1.5, [0.0], 0.0)]
    Problem(items, [[1], [0], [1]], 0.0, 1.0, "poisson", [3e6, 0, 9e5], 14.0, 0.7).check()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300, -1.0, 0.0])
@pytest.mark.parametrize("at", range(12))
def test_absurd_parameters_end_without_a_crash(at, bad):
    for family in FAMILIES:
        problem = random_problem(3, 6, 20, 2.0, 1.0, 0.0, family, (0.0, 0.0) * (4 < at < 9))
        table = tabulate(
            problem.responses,
            (*problem.curves, *problem.layout),
            problem.packed,
            bool(problem.tilt),
        )
        parameters = [value.copy() for value in (*problem.moments, *problem.curves)]
        parameters[at][0] = bad
        results = [problem.adaptive(parameters)]
        if at < 9 and problem.code not in COUNTS:
            results.append(integrate_tabulated(*problem.inputs(parameters), *table))
        for result in results:
            assert problem.tilt or not (result[1] + problem.constant > 1e-6).any()
            if at == 1 and not 0 < bad < np.inf:
                assert not np.isfinite(result[0])


def test_quantiles_invert_the_posterior():
    problem = random_problem(4, 10, 9, 3.0, 1.0, 0.0, "bernoulli")
    probabilities = np.array([0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999])
    for person, quantile in enumerate(problem.adaptive(probabilities=probabilities)[-1]):
        _, grid, weights = problem.exact(person)
        expected = np.interp(probabilities[person], weights.cumsum() - weights / 2, grid)
        sd = np.sqrt(np.cov(grid, aweights=weights))
        assert quantile == pytest.approx(expected, abs=0.01 * sd)


def test_vector_exp_and_log():
    @numba.njit
    def apply(values, exps, logs):
        for start in range(0, len(values), simd.WIDTH):
            simd.store(exps, start, simd.exp(simd.load(values, start)))
            simd.store(logs, start, simd.log(simd.load(exps, start)))

    values = np.concatenate([np.linspace(-590, 690, 4000), np.linspace(-2, 2, 4000)])
    exps, logs = np.empty((2, len(values)))
    apply(values, exps, logs)
    np.testing.assert_allclose(exps, np.exp(values), rtol=1e-13)
    np.testing.assert_allclose(logs, np.log(exps), rtol=1e-14, atol=1e-15)
