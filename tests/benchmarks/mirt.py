"""One chain's posterior for 100 estimated 3PL items, beside mirt's point estimate.

    uv run python -m tests.benchmarks.mirt

It needs `Rscript` with mirt. Both sides have their defaults, one core and no covariates.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kelley as kl
from tests.benchmarks.measuring import import_everything, in_fresh_process, timed

SCRIPT = """
suppressMessages(library(mirt))
responses <- read.csv("responses.csv")
clock <- system.time(fit <- mirt(responses, 1, "3PL", verbose = FALSE))
write.csv(coef(fit, IRTpars = TRUE, simplify = TRUE)$items, "items.csv")
cat(clock[["elapsed"]])
"""
COLUMNS = {"discrimination": "a", "difficulty": "b", "guessing": "g"}


def ours(responses, draws):
    import_everything()
    warnings.simplefilter("ignore", kl.ConvergenceWarning if draws < 100 else DeprecationWarning)

    def fit():
        latent = {"skill": kl.Items(responses.columns, "3pl")}
        model = kl.true_score("skill ~ 1", responses, latent=latent, distribution="normal")
        return kl.fit(model, chains=1, draws=draws, seed=1, progressbar=False)

    idata, cost = timed(fit)
    return idata.posterior.dataset[list(COLUMNS)], cost["wall s"]


def theirs(responses):
    with tempfile.TemporaryDirectory() as folder:
        responses.to_csv(Path(folder, "responses.csv"), index=False)
        Path(folder, "fit.R").write_text(SCRIPT)
        seconds = float(subprocess.check_output(["Rscript", "fit.R"], cwd=folder))
        return pd.read_csv(Path(folder, "items.csv"), index_col=0), seconds


def main():
    responses = kl.simulate.enrolment(seed=12)[kl.simulate.enrolment_items().index].astype(int)
    in_fresh_process(ours, responses, 10)
    (posterior, own), (items, peer) = in_fresh_process(ours, responses, 1000), theirs(responses)
    for name, column in COLUMNS.items():
        draws = posterior[name].to_numpy()[0]
        gaps = np.abs(draws.mean(axis=0) - items[column]) / draws.std(axis=0)
        print(f"{name}: median gap {gaps.median():.2f} SD, {(gaps < 2).mean():.0%} within 2 SD")
    print(f"kelley {own:.1f} s, mirt {peer:.1f} s, share {own / peer:.2f}")


if __name__ == "__main__":
    main()
