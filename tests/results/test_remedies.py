"""The result functions' advice, followed on a fit whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kelley as kl
from kelley.data import limits

UNITS = pd.DataFrame({"y": np.arange(30) % 9})
CODED = pd.DataFrame({"y": [*UNITS["y"][:-1], 999]})


def means(idata, **options):
    return kl.true_values(idata, **options)["mean"]


@pytest.mark.parametrize(
    ("mistake", "message", "remedy"),
    [
        (lambda x: means(x, name="y"), "Omit `name`", means),
        (lambda x: means(x, trust="y"), "or drop it", lambda x: means(x, trust=None)),
        (lambda x: means(x, latent={"y": None}), "Drop it from `latent`", means),
        (
            lambda x: means(x, new_data=CODED),
            r"trust=\['y'\]",
            lambda x: means(x, new_data=CODED, trust=["y"]),
        ),
        (
            lambda x: kl.predict(x, UNITS),
            r"idata.sel\(draw=slice\(None, None, 10\)\)",
            lambda x: kl.rank(x.sel(draw=slice(None, None, 10)))["mean"],
        ),
    ],
)
def test_remedies_give_the_conjugate_means(mistake, message, remedy, monkeypatch):
    monkeypatch.setattr(limits, "MOST_DRAWN_VALUES", 1000)
    model = kl.gamma_poisson("y ~ 1", UNITS, priors={"coef[Intercept]": np.log(4), "shape": 4})
    idata = kl.fit(model, chains=1, draws=100)
    with pytest.raises(ValueError, match=message):
        mistake(idata)
    assert_allclose(remedy(idata)[:-1], (4 + UNITS["y"][:-1]) / 2)
