"""Simulation-based calibration: a true value drawn from the prior ranks uniformly among the draws.

    uv run python -m tests.calibration.sbc [case ...]

Each case's model is built once, so its default priors are fixed. Every replication then draws
parameters and data from that model, swaps the data in with `pm.observe`, and calls `fit`. The
command prints a table, saves docs/images/calibration.png, and fails if a case does.
"""

import argparse
import logging
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import kelley as kl
from kelley.results.plots.canvas import MODEL, MUTED, OBSERVED, panels
from tests.calibration.cases import BROKEN, CASES

KEPT, THINNING, BINS, LEVEL = 99, 3, 10, 0.01
FIGURE = Path(__file__).parents[2] / "docs/images/calibration.png"


def ranks(name, replications):
    """Ranks from 0 to `KEPT` (replication, quantity), and how many fits diverged."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", kl.ConvergenceWarning)
    truth_model, model = BROKEN[name]() if name in BROKEN else [CASES[name]()] * 2
    prior = pm.sample_prior_predictive(replications, model=truth_model, random_seed=1)
    # The free variables, and everything that is reported from them.
    names = [name for name, draws in prior.prior.data_vars.items() if draws.std("draw").any()]
    rows, diverged = [], 0
    for at in range(replications):
        values = prior.prior_predictive["observed"].to_numpy()[0, at]
        idata = kl.fit(
            pm.observe(model, {"observed": values}),
            draws=KEPT * THINNING,
            chains=1,
            seed=at,
            progressbar=False,
        )
        diverged += bool(idata.sample_stats["diverging"].any())
        row = []
        for variable in names:
            draws = idata.posterior[variable].to_numpy()[0, ::THINNING].reshape(KEPT, -1)
            truths = prior.prior[variable].to_numpy()[0].reshape(replications, -1)
            varies = truths.std(axis=0) > 1e-9 * np.abs(truths).max(axis=0)
            row.append((draws < truths[at]).sum(axis=0)[varies])
        rows.append(np.concatenate(row))
    return np.array(rows), diverged


def p_value(table):
    """The smallest chi-square p-value over the distinct quantities, Bonferroni-adjusted."""
    distinct = np.unique(table, axis=1).T * BINS // (KEPT + 1)
    counts = [np.bincount(column, minlength=BINS) for column in distinct]
    return min(1.0, len(counts) * stats.chisquare(counts, axis=1).pvalue.min())


def draw(tables):
    collection, axes = panels(list(tables), columns=4, size=(2.9, 2.1), sharex=True)
    levels = np.arange(1, KEPT + 2) / (KEPT + 1)
    for panel, (name, table) in zip(axes, tables.items(), strict=True):
        low, high = np.array(stats.binom.interval(0.999, len(table), levels)) / len(table) - levels
        panel.fill_between(levels, low, high, color=MUTED, alpha=0.2, linewidth=0)
        shares = (table[:, :, None] <= np.arange(KEPT + 1)).mean(axis=0)
        color = OBSERVED if name in BROKEN else MODEL
        panel.plot(levels, (shares - levels).T, color=color, linewidth=0.6, alpha=0.6)
    figure = collection.get_viz("figure")
    figure.supxlabel("Rank of the true value, as a share")
    figure.supylabel("ECDF minus uniform")
    FIGURE.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, *BROKEN])
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    names, tables, rows = arguments.cases or [*CASES, *BROKEN], {}, {}
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        results = pool.map(partial(ranks, replications=arguments.replications), names)
        for name, (tables[name], diverged) in zip(names, results, strict=True):
            p = p_value(tables[name])
            rows[name] = {"quantities": tables[name].shape[1], "diverged": diverged, "p": float(p)}
            print(f"{name}: {rows[name]}", file=sys.stderr, flush=True)
    report = pd.DataFrame.from_dict(rows, orient="index")
    report["as expected"] = (report["p"] < LEVEL) == report.index.isin(BROKEN)
    print(report.to_string())
    if not arguments.cases:
        draw(tables)
    sys.exit(not report["as expected"].all())


if __name__ == "__main__":
    main()
