"""A PISA-sized fit, with and without its survey design.

    uv run python -m tests.benchmarks.pisa [--people 10000 100000]

Each person answers 40 of 200 fixed items, and there are 15 covariates and 80 Fay replicates. Each
fit runs in a fresh process, after a short one that warms the compile cache. The clock goes from
the builder call to the returned result; peak memory includes the frame.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import kelley as kl
from tests.benchmarks.measuring import import_everything, in_fresh_process, timed

EXTRA = [f"x{number}" for number in range(9)]
FORMULA = f"log_wage ~ skill + focal + experience + urban + C(region) + {' + '.join(EXTRA)}"
REPLICATES = [f"weight_{number}" for number in range(1, 81)]


def data(people):
    rng = np.random.default_rng(0)
    frame = kl.simulate.wages(people, n_items=200, n_answered=40, seed=0)
    school = np.arange(people) // 25
    weight = rng.lognormal(0, 0.5, school.max() + 1)[school]
    signs = hadamard(128)[school // 2 % 79 + 1, :80] * (2 * (school % 2) - 1)[:, None]
    columns = [rng.normal(size=(people, len(EXTRA))), weight, weight[:, None] * (1 + 0.5 * signs)]
    return frame.join(
        pd.DataFrame(np.column_stack(columns), columns=[*EXTRA, "weight", *REPLICATES])
    )


def measure(people, has_survey, draws):
    frame, table = data(people), kl.simulate.wage_items(200)
    items = kl.Items(table.index, "3pl", parameters=table, scaling=1)
    import_everything()
    design = {"weights": "weight", "replicates": REPLICATES, "method": "fay", "fay": 0.5}
    if draws < 1000:
        warnings.simplefilter("ignore", kl.ConvergenceWarning)

    def fit():
        model = kl.mese(FORMULA, frame, latent={"skill": items})
        survey = kl.Survey(frame, **design) if has_survey else None
        return kl.fit(model, survey=survey, draws=draws, seed=1, progressbar=False)

    idata, cost = timed(fit)
    slope = idata.posterior["coef"].sel(term="skill")
    return {
        "people": people,
        "survey": has_survey,
        **cost,
        "slope (true 0.2)": float(slope.mean()),
        "its SD": float(slope.std()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    in_fresh_process(measure, 1000, True, 10)
    runs = [
        in_fresh_process(measure, people, has_survey, arguments.draws)
        for people in arguments.people
        for has_survey in (False, True)
    ]
    print(pd.DataFrame(runs).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
