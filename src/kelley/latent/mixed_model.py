"""The ordinary mixed model, with scores taken at face value, for `compare_estimators`."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kelley.data.groupings import Groups
from kelley.fitting.convergence import ConvergenceWarning
from kelley.fitting.fit import fit
from kelley.latent.builders.mese import mese
from kelley.regression.family import Family
from kelley.results.reader import read_fit
from kelley.results.summaries import model_rows

_CHAINS = 2


def sd_labels(groups: Groups) -> list[str]:
    return [f"group_sd[{label}]" for label in groups.term_labels]


def mixed_rows(
    outcome: np.ndarray,
    family: Family,
    terms: Sequence[str],
    design: np.ndarray,
    groups: Groups,
    group_design: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """It is fitted by `mese` without latents, to the rows in which nothing is blank."""
    columns = {"y": outcome}

    def written(prefix: str, labels: Sequence[str], matrix: np.ndarray) -> str:
        own = {f"{prefix}_{at}": matrix[:, at] for at, x in enumerate(labels) if x != "Intercept"}
        columns.update(own)
        has_intercept = "Intercept" in labels or (prefix == "x" and not family.has_intercept)
        return " + ".join(["1" if has_intercept else "0", *own])

    right, start = [written("x", terms, design)], 0
    for number, grouping in enumerate(groups.groupings):
        columns[f"g{number}"] = grouping.codes
        for block in dict.fromkeys(grouping.blocks):
            at = np.flatnonzero(np.equal(grouping.blocks, block))
            labels, matrix = [grouping.terms[k] for k in at], group_design[:, start + at]
            right.append(f"({written(f'z{number}_{block}', labels, matrix)} | g{number})")
        start += len(grouping.terms)
    frame = pd.DataFrame(columns)
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", ConvergenceWarning)
        model = mese(
            f"y ~ {' + '.join(right)}",
            frame[np.isfinite(frame).all(axis=1)],
            family=family.name,
            spread="1",
            priors={"dispersion": 0} if family.name == "poisson" else None,
            trust=list(columns),
        )
        result = read_fit(fit(model, chains=_CHAINS, seed=rng, progressbar=False))
    draws = np.column_stack([result.draws("coef"), result.draws("group_sd")])
    return model_rows([*terms, *sd_labels(groups)], draws).assign(estimator="mixed model")
