"""Following the advice in an error, word for word, leads to the right answer."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kelley as kl
from tests.contract_cases import pupils
from tests.graphs import pointwise
from tests.latent.test_scores import exactly, fit


def assert_near(draws, truth):
    assert abs(draws.mean() - truth) < 3 * draws.std()


@pytest.mark.parametrize("explained", [0.4901, 0.494, 0.499])
def test_the_smallest_feasible_reliability_is_accepted(explained):
    correlation = np.sqrt(explained)
    frame = pd.DataFrame(exactly([[1, correlation], [correlation, 1]], 20_000), columns=["x", "y"])
    with pytest.raises(ValueError, match="smallest feasible") as error:
        kl.mese("y ~ t", frame, latent={"t": kl.Score("x", reliability=0.3)})
    advised = float(re.search(r"reliability is (0\.\d+)", str(error.value))[1])
    assert explained <= advised < explained + 0.01
    kl.mese("y ~ t", frame, latent={"t": kl.Score("x", reliability=advised)})


def test_a_ceiling_does_not_make_a_true_se_look_too_large():
    rng = np.random.default_rng(0)
    true = rng.normal(size=4000)
    frame = pd.DataFrame({"x": rng.normal(true, 0.7).clip(max=0), "y": rng.normal(true, 0.6)})
    with pytest.raises(ValueError, match="largest feasible SE"):
        kl.mese("y ~ t", frame, latent={"t": kl.Score("x", se=0.7, bounds=None)})
    model = kl.mese("y ~ t", frame, latent={"t": kl.Score("x", se=0.7)})
    assert_near(fit(model).posterior["coef"].sel(term="t"), 1)


def test_labels_put_in_order_are_the_numbered_categories():
    frame = pupils()
    typed = frame.assign(grade=frame["grade"].astype(str))
    with pytest.raises(ValueError, match=r"pd\.Categorical"):
        kl.mese("grade ~ age", typed, family="ordinal")
    ordered = typed.assign(grade=pd.Categorical(typed["grade"], list("DCBA"), ordered=True))
    numbered = typed.assign(grade=typed["grade"].map({"D": 1, "C": 2, "B": 5, "A": 6}))
    options = {"family": "ordinal", "priors": {"coef": 0.1}}
    assert_allclose(*(pointwise(kl.mese("grade ~ age", x, **options)) for x in (ordered, numbered)))


def test_a_score_beyond_its_bounds_made_blank_is_left_out():
    frame, latent = pupils(), {"t": kl.Score("capped", se=6, bounds=(None, 108))}
    frame.loc[7, "capped"] = 120
    with pytest.raises(ValueError, match=r"'capped'.*row 7.*make it blank"):
        kl.true_score("t ~ 1", frame, latent=latent)
    frame.loc[7, "capped"] = np.nan
    models = (kl.true_score("t ~ 1", x, latent=latent) for x in (frame, frame.drop(index=7)))
    assert_allclose(*map(pointwise, models))


def test_a_latent_named_in_place_of_its_column_has_the_true_slope():
    frame = pd.DataFrame(exactly([[1.25, 0.5], [0.5, 1]], 2000), columns=["x", "y"])
    latent = {"t": kl.Score("x", se=0.5)}
    with pytest.raises(ValueError, match="Write 't' in the formula in its place"):
        kl.mese("y ~ t + x", frame, latent=latent)
    assert_near(fit(kl.mese("y ~ t", frame, latent=latent)).posterior["coef"].sel(term="t"), 0.5)
