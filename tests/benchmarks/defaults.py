"""Bias and coverage of the default models, on data that break the textbook ones.

    uv run python -m tests.benchmarks.defaults [cases] [--replications 200] [--textbook]

Each replication draws its own size and shapes. `--textbook` also fits the textbook model to the
same data, and gives the default's RMSE and time as multiples of its own.
"""

import argparse
import time
import warnings
import zlib

import numpy as np
import pandas as pd

import kelley as kl
from tests.departures import CASES


def replicate(name, replication, is_textbook, draws):
    study = CASES[name](np.random.default_rng([zlib.crc32(name.encode()), replication]))
    began = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = study.build(is_textbook)
        idata = kl.fit(model, draws=draws, chains=2, cores=1, seed=replication, progressbar=False)
    seconds = time.perf_counter() - began
    for term, (values, truth) in study.estimates(idata).items():
        low, high = np.quantile(values, [0.055, 0.945])
        yield {
            "term": term,
            "error": values.mean() - truth,
            "sd": values.std(),
            "covers": low < truth < high,
            "seconds": seconds,
            "diverged": any("diverged" in str(warning.message) for warning in caught),
        }


def summarise(name, replications, is_textbook, draws):
    rows = pd.DataFrame(
        row for at in replications for row in replicate(name, at, is_textbook, draws)
    )
    by_term = rows.assign(z=rows.error / rows.sd, square=rows.error**2).groupby("term", sort=False)
    table = by_term[["z", "covers", "square", "diverged"]].mean().rename(columns={"z": "bias/SD"})
    return table.assign(rmse=np.sqrt(table.pop("square")), seconds=by_term.seconds.median())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first replication's number")
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--textbook", action="store_true")
    options = parser.parse_args()
    replications = range(options.first, options.first + options.replications)
    for name in options.cases or CASES:
        table = summarise(name, replications, False, options.draws)
        if options.textbook:
            plain = summarise(name, replications, True, options.draws)
            table = table.join(plain[["bias/SD", "covers"]], suffixes=("", " textbook"))
            table[["rmse ratio", "time ratio"]] = (table / plain)[["rmse", "seconds"]]
        print(table.round(3).rename_axis(name).to_string(), flush=True)


if __name__ == "__main__":
    main()
