"""Effective samples per second, side by side with hand-written PyMC and other peers.

    uv run python -m tests.benchmarks.ratios [workload ...] [--sides fit hand-written cmdstan jags]

Each side runs in a fresh process, after a short run that warms the compile cache. The clock goes
from the builder call to the returned result, with four chains of 1,000 draws on every core.
CmdStan (found through `CMDSTAN`) and JAGS run the workloads that have a program for them.
"""

import argparse
import importlib
import os
import pkgutil

import numpy as np
import pandas as pd

import kelley as kl
from tests.benchmarks import peers, workloads
from tests.benchmarks.measuring import import_everything, in_fresh_process, timed

SIDES = ("fit", "pm.sample", "hand-written")
PEERS = {"cmdstan": ("STAN", peers.cmdstan), "jags": ("JAGS", peers.jags)}
# In posterior SDs, beyond three Monte Carlo errors. The sides' priors are weak but not the same.
MOST_GAP = 0.2


def load(name):
    return importlib.import_module(f"{workloads.__name__}.{name}")


def sample(workload, side, data, draws=1000):
    import pymc as pm

    options = {"draws": draws, "chains": 4, "cores": os.cpu_count(), "progressbar": False}
    if draws < 100:
        options |= {"tune": 5, "chains": 1}
    if side == "fit":
        return kl.fit(workload.kelley_model(data), seed=1, **options)
    if side == "pm.sample":
        return pm.sample(model=workload.kelley_model(data), random_seed=1, **options)
    # Keeping no per-person draws is to the baseline's advantage.
    model = workload.hand_written(data)
    return pm.sample(model=model, random_seed=1, var_names=workload.MEASURED, **options)


def summarise(workload, idata):
    import arviz as az

    table = az.summary(idata, var_names=workload.MEASURED, round_to="none")
    return {"ESS": table["ess_bulk"].min(), "table": table}


def measure(name, side, draws):
    import_everything()
    workload = load(name)
    if side in PEERS:
        idata, cost = PEERS[side][1](workload, draws)
    else:
        idata, cost = timed(sample, workload, side, workload.data(), draws)
    return None if draws < 100 else cost | summarise(workload, idata)


def agreement(ours, theirs):
    """The largest gap between two summaries' means, in SDs, and whether they agree."""
    mean, error = (
        np.array([x[column] for x in (ours, theirs)]) for column in ("mean", "mcse_mean")
    )
    gaps, sds = np.abs(mean[0] - mean[1]), theirs["sd"].to_numpy()
    agrees = (gaps < MOST_GAP * sds + 3 * np.hypot(*error)).all()
    return {"largest gap (SDs)": (gaps / sds).max(), "agrees": agrees}


def compare(name, sides):
    runs = {}
    for side in sides:
        if side in PEERS and not hasattr(load(name), PEERS[side][0]):
            continue
        if side not in PEERS:
            in_fresh_process(measure, name, side, 2)
        runs[side] = in_fresh_process(measure, name, side, 1000)
    baseline = runs.get("hand-written") or next(iter(runs.values()))
    for run in runs.values():
        run |= agreement(run["table"], baseline["table"])
        for clock in ("wall", "CPU"):
            speed, theirs = (x["ESS"] / x[f"{clock} s"] for x in (run, baseline))
            run[f"{clock} ratio"] = speed / theirs if run["agrees"] else np.nan
    return pd.DataFrame(runs.values(), runs).drop(columns="table")


def main():
    names = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=names)
    parser.add_argument("--sides", nargs="+", choices=[*SIDES, *PEERS], default=SIDES)
    arguments = parser.parse_args()
    for name in arguments.workloads or [name for name in names if not name.startswith("real_")]:
        print(f"\n{name}\n{compare(name, arguments.sides).round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
