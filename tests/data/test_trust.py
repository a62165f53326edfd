"""Each function that reads a frame refuses a missing code, and uses it once it is trusted."""

import numpy as np
import pandas as pd
import pytest

import kelley as kl

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.binomial(20, 0.5, (60, 3)), columns=["x", "y", "z"]).assign(
    n=RNG.integers(1500, 2500, 60), gpa=np.where(np.arange(60) < 40, RNG.normal(size=60), np.nan)
)


def stored(model, name):
    return model[name].get_value().max()


def counted(model):
    return model.rvs_to_values[model["observed"]].eval(mode="FAST_COMPILE").max()


def largest_from_mean(mean, others):
    return 60 * mean - others[1:].sum()


READERS = {
    "gamma_poisson count": lambda x, **k: counted(kl.gamma_poisson("x ~ 1", x, **k)),
    "gamma_poisson exposure": lambda x, **k: stored(
        kl.gamma_poisson("y ~ 1", x, exposure="x", **k), "size"
    ),
    "beta_binomial": lambda x, **k: counted(kl.beta_binomial("x ~ 1", x, trials="n", **k)),
    "range_restriction": lambda x, **k: stored(kl.range_restriction("gpa ~ x", x, **k), "design"),
    "range_restriction selector": lambda x, **k: stored(
        kl.range_restriction("gpa ~ y", x, selected_on="x", **k), "selector"
    ),
    "rtm_null": lambda x, **k: largest_from_mean(
        kl.rtm_null(x, pre="x", post="y", draws=9, **k)["pre_mean"].mean(), x["x"]
    ),
    "pool_plausible_values": lambda x, **k: largest_from_mean(
        2 * kl.pool_plausible_values("v ~ 1", x, latent={"v": ["x", "y"]}, **k)["estimate"][0]
        - x["y"].mean(),
        x["x"],
    ),
}


@pytest.mark.parametrize("largest", READERS.values(), ids=READERS)
def test_a_code_is_refused_unless_trusted(largest):
    coded = FRAME.assign(x=[999, *FRAME["x"][1:]])
    with pytest.raises(ValueError, match=r"'x' has 999 in row 0.*blank.*trust=\['x'\]"):
        largest(coded)
    assert largest(coded, trust=["x"]) == pytest.approx(999)
