"""A workload's program under CmdStan or JAGS, with each one's default settings.

Each gives the draws and their cost. CmdStan's compiling is left out, as a warm cache would be.
"""

import logging
import os
import resource
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.measuring import timed

CHAINS = 4


def timed_children(function, *arguments, **options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result, cost = timed(function, *arguments, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return result, {"wall s": cost["wall s"], "CPU s": cpu}


def as_fit(workload, draws):
    import arviz as az

    return az.from_dict({"posterior": {name: draws(name) for name in workload.MEASURED}})


def cmdstan(workload, draws):
    from cmdstanpy import CmdStanModel

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.stan").write_text(workload.STAN)
        model = CmdStanModel(stan_file=Path(folder, "model.stan"))
        options = {"chains": CHAINS, "parallel_chains": os.cpu_count(), "show_progress": False}
        arrays = workload.arrays(workload.data())
        fit, cost = timed_children(model.sample, arrays, iter_sampling=draws, seed=1, **options)
        return as_fit(workload, lambda x: fit.stan_variable(x).reshape(CHAINS, draws, -1)), cost


def jags(workload, draws):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.bug").write_text(workload.JAGS)
        arrays = workload.arrays(workload.data())
        Path(folder, "data.R").write_text(_as_r(arrays))
        starts = _as_r(workload.jags_starts(arrays)) if hasattr(workload, "jags_starts") else ""

        def run(chain):
            seed = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain + 1}\n'
            Path(folder, f"seed{chain}.R").write_text(seed + starts)
            lines = ["load glm", "model in model.bug", "data in data.R", "compile"]
            lines += [f"parameters in seed{chain}.R", "initialize", "update 1000"]
            lines += [*(f"monitor {name}" for name in workload.MEASURED), f"update {draws}"]
            Path(folder, f"run{chain}").write_text("\n".join([*lines, f"coda *, stem(c{chain})\n"]))
            subprocess.run(["jags", f"run{chain}"], cwd=folder, check=True, capture_output=True)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            _, cost = timed_children(lambda: list(pool.map(run, range(CHAINS))))
        names = pd.read_csv(Path(folder, "c0index.txt"), sep=r"\s+", header=None)[0]
        files = [Path(folder, f"c{chain}chain1.txt") for chain in range(CHAINS)]
        values = np.array([np.loadtxt(file)[:, 1].reshape(-1, draws).T for file in files])
    return as_fit(workload, lambda x: values[..., names.str.partition("[")[0] == x]), cost


def _as_r(arrays):
    return "".join(map(_assignment, arrays, arrays.values(), strict=True))


def _assignment(name, array):
    array = np.asarray(array)
    values = f"c({', '.join(map(str, array.ravel('F')))})"
    if array.ndim > 1:
        values = f"structure({values}, .Dim = c{array.shape})"
    return f'"{name}" <- {values}\n'
