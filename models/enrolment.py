"""The enrolment study of Junker, Schofield and Taylor (2012), with its published priors.

The survey files are restricted, so the data are simulated in the published shape: 2,035 people
answer 100 items, whose parameters are estimated. The published figures, for men, show the pattern
and are not expected to match. The simulated focal coefficient is 0.

The published difficulty priors are very tight, and they alone anchor the scale. The simulated
items are placed where those priors expect them; do not copy such priors for items that you cannot
place.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import kelley as kl

PUBLISHED = {"no control": -0.768, "raw score": -0.239, "model": 0.022}
DIFFICULTIES = np.linspace(-4, 4, 100)


def latent_sd_prior(name, dims):
    return pm.math.sqrt(pm.InverseGamma("latent_variance", alpha=1, beta=1, dims=dims))


def build() -> pm.Model:
    people, table = kl.simulate.enrolment(seed=1), kl.simulate.enrolment_items()
    table["b"] = DIFFICULTIES
    people[table.index] = kl.simulate.item_responses(people["true_skill"], table, "3pl", seed=2)
    normal = partial(pm.Normal, sigma=10)
    return kl.mese(
        "enrolled ~ skill + focal + center(age) + urban + C(region)",
        people,
        latent={"skill": kl.Items(table.index, kind="3pl")},
        family="bernoulli",
        priors={
            "coef": normal,
            "coef[Intercept]": normal,
            "conditioning_coef": normal,
            "conditioning_coef[Intercept]": normal,
            "latent_sd": latent_sd_prior,
            "discrimination": partial(pm.Gamma, alpha=1, beta=1),
            "difficulty": partial(pm.Normal, mu=DIFFICULTIES, sigma=0.1),
            "guessing": partial(pm.Uniform, lower=0, upper=1),
        },
    )


def main() -> None:
    table = kl.compare_estimators(kl.fit(build(), seed=1))
    focal = table.query("quantity == 'focal'").set_index("estimator")[["estimate", "se"]]
    print("The focal coefficient, in simulated data")
    print(focal.assign(published=pd.Series(PUBLISHED)).round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
