"""Following an error's advice gives the correction, and not just a model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kelley as kl
from tests.graphs import evaluate

PEOPLE = kl.simulate.admissions(400, seed=1)
SELECTED, PREDICTORS = PEOPLE.dropna(), ["test", "grades"]


def summary_of(frame):
    return {"mean": frame[PREDICTORS].mean(), "cov": frame[PREDICTORS].cov(), "n": len(frame)}


def build(formula="gpa ~ test + grades", frame=PEOPLE, **options):
    return kl.range_restriction(formula, frame, **options)


SUMMARISED = {"frame": SELECTED, "applicants": summary_of(PEOPLE)}


@pytest.mark.parametrize(
    ("mistake", "message", "remedy"),
    [
        ({"frame": PEOPLE.fillna(0), "trust": ["gpa"]}, "such as 0.*blank it", {}),
        ({"frame": SELECTED}, "summarise all the applicants", SUMMARISED),
        ({"frame": SELECTED, "applicants": summary_of(SELECTED)}, "only the 80", SUMMARISED),
        (
            {"frame": SELECTED, "applicants": summary_of(SELECTED) | {"n": 400}},
            "the rejected too",
            SUMMARISED,
        ),
        (SUMMARISED | {"formula": "gpa ~ I(test / 2) + grades"}, "after any transform", SUMMARISED),
        (SUMMARISED | {"formula": "gpa ~ test + selected"}, "score behind it", SUMMARISED),
        ({"formula": "gpa ~ test + grades + selected"}, "score behind it in its place", {}),
        (
            {"frame": PEOPLE.assign(score=SELECTED["composite"]), "selected_on": "score"},
            "'score' is missing for 320.*real values",
            {"selected_on": "composite"},
        ),
    ],
)
def test_remedies_give_the_maximum_likelihood_validities(mistake, message, remedy):
    with pytest.raises(ValueError, match=message):
        build(**mistake)
    design = np.column_stack([np.ones(80), SELECTED[PREDICTORS]])
    coef, [squares], *_ = np.linalg.lstsq(design, SELECTED["gpa"])
    priors = {"coef[Intercept]": coef[0], "coef": coef[1:], "residual_sd": np.sqrt(squares / 80)}
    model = build(**remedy, priors=priors)
    # The one free variable is 0 at the applicants' own moments.
    [moments] = model.value_vars
    graph = model.replace_rvs_by_values([model["validity"]])
    [validity] = evaluate(model, graph, {moments.name: np.zeros(5)})
    expected = kl.classical.em_validity(PEOPLE[PREDICTORS], PEOPLE["gpa"])
    # A summary's covariance divides by n - 1.
    assert_allclose(validity, expected, rtol=1 / 800 if "applicants" in remedy else 1e-9)
