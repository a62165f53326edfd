"""Every builder, result function, plot and classical function, at three sizes.

    uv run python -m tests.benchmarks.interfaces [case ...] [--rows 300 3000 30000] [--csv FILE]

Each case runs once on an empty compile cache, at the smallest size, and then in a fresh process for
each size. `fit` has its defaults, and `pm.sample` a chain for each core. Times leave out imports.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pandas as pd

import kelley as kl
from tests.benchmarks import closed_forms
from tests.benchmarks.cases import CASES
from tests.benchmarks.measuring import empty_cache, import_everything, in_fresh_process, timed

IMPORTS = ("import kelley", "from kelley.classical import *", "from kelley import fit, mese")


def measure(name, rows, with_pm_sample):
    import matplotlib.pyplot as plt
    import pymc as pm

    import_everything()
    warnings.simplefilter("ignore")
    make, results = CASES[name]
    (build, frame), (_, other), costs = make(rows, 1), make(rows, 2), {}

    def fit(data):
        return kl.fit(build(data), seed=1, progressbar=False)

    idata, costs["fit"] = timed(fit, frame)
    # With sampled latents it is all sampling, and would only repeat the first.
    if not name.endswith("_explicit"):
        _, costs["second fit"] = timed(fit, other)
    cutoff = [kl.true_values(idata)["mean"].median()] if "classification" in results else []
    for result in ["compare_estimators", "plot.compare_estimators", *results, "log_likelihood"]:
        function = getattr(kl.plot if "." in result else kl, result.removeprefix("plot."))
        arguments = cutoff if result.endswith("classification") else []
        costs[result] = timed(function, idata, *arguments)[1]
        plt.close("all")
    costs["predict 100 rows"] = timed(kl.predict, idata, frame.head(100), seed=1)[1]
    with tempfile.TemporaryDirectory() as folder:
        costs["save"] = timed(kl.save, idata, Path(folder, "fit.nc"))[1]
        costs["load"] = timed(kl.load, Path(folder, "fit.nc"))[1]
    if with_pm_sample:
        options = {"chains": os.cpu_count(), "cores": os.cpu_count(), "random_seed": 1}
        costs["pm.sample"] = timed(lambda: pm.sample(model=build(frame), quiet=True, **options))[1]
    return costs


def run(name, arguments):
    """Rows by step, and columns by run and measure."""
    if name == "classical":
        runs = {str(rows): in_fresh_process(closed_forms.measure, rows) for rows in arguments.rows}
    else:
        sizes = {"cold": min(arguments.rows)} if arguments.cold else {}
        sizes |= {str(rows): rows for rows in arguments.rows}
        with empty_cache() if arguments.cold else nullcontext():
            job = partial(in_fresh_process, measure, name)
            runs = {key: job(rows, rows <= arguments.pm_sample_rows) for key, rows in sizes.items()}
    return pd.concat({label: pd.DataFrame(costs).T for label, costs in runs.items()}, axis=1)


def main():
    names = ["classical", *CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=names)
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 3000, 30_000])
    parser.add_argument("--no-cold", action="store_false", dest="cold", help="use the usual cache")
    parser.add_argument("--pm-sample-rows", type=float, default="inf", help="skip it above these")
    parser.add_argument("--csv", type=Path, help="also write the table here")
    arguments, tables = parser.parse_args(), {}
    for statement in IMPORTS:
        _, cost = timed(subprocess.run, [sys.executable, "-c", statement], check=True)
        print(f"{statement}: {cost['wall s']:.2f} s")
    for name in arguments.cases or names:
        tables[name] = run(name, arguments)
        print(f"\n{name}\n{tables[name].round(2).to_string()}", flush=True)
        if arguments.csv:
            pd.concat(tables).to_csv(arguments.csv)


if __name__ == "__main__":
    main()
