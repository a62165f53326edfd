"""Seconds for one, two and five graded scales of `psych::bfi`, beside lavaan and mirt.

    uv run python -m tests.benchmarks.scales

It needs `Rscript` with both. kelley has two cores and they have one, as by default. Beyond three
scales mirt advises its stochastic algorithm, which is used here.
"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import kelley as kl
from tests.benchmarks.measuring import import_everything, timed
from tests.latent.test_scale_peers import bfi, scales

SCRIPT = """
suppressMessages({library(lavaan); library(mirt)})
bfi <- read.csv("bfi.csv")
items <- function(scales) paste0(rep(scales, each = 5), 1:5)
two <- "A =~ A1 + A2 + A3 + A4 + A5\nE =~ E1 + E2 + E3 + E4 + E5"
clock <- system.time(cfa(two, bfi, ordered = items(c("A", "E")), missing = "pairwise"))
cat("lavaan, 2 scales:", clock[["elapsed"]], "s\n")
five <- mirt.model("A = 1-5\nC = 6-10\nE = 11-15\nN = 16-20\nO = 21-25\nCOV = A*C*E*N*O")
responses <- bfi[items(c("A", "C", "E", "N", "O"))]
clock <- system.time(fit <- mirt(responses, five, "graded", method = "MHRM", verbose = FALSE))
cat("mirt, 5 scales:", clock[["elapsed"]], "s\n")
covariance <- coef(fit, simplify = TRUE)$cov
cat(round(covariance[lower.tri(covariance)], 3), "\n")
"""


def ours(names, draws):
    model = kl.true_score(
        f"{' + '.join(names)} ~ 1", bfi(), latent=scales(names), distribution="normal"
    )
    return kl.fit(model, draws=draws, tune=5 if draws < 100 else None, seed=1, progressbar=False)


def main():
    import_everything()
    for names in ("A", "AE", "ACENO"):
        with warnings.catch_warnings(action="ignore"):
            ours(names, 4)
        idata, cost = timed(ours, names, 1000)
        print(
            f"kelley, {len(names)} scales: {cost['wall s']:.1f} s, {cost['CPU s']:.1f} of CPU",
            flush=True,
        )
    correlations = idata.posterior["latent_corr"]
    for statistic in (correlations.mean, correlations.std):
        print(*statistic(("chain", "draw")).to_numpy().round(3), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bfi().to_csv(Path(folder, "bfi.csv"))
        Path(folder, "fit.R").write_text(SCRIPT)
        subprocess.run(["Rscript", "fit.R"], cwd=folder, check=True)


if __name__ == "__main__":
    main()
