"""The frame of `mese` or `true_score`, with what `impute=` and `unit=` make of its rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from kelley.data import frames
from kelley.data.blanks import Candidates, read_blanks
from kelley.data.formulas import Context
from kelley.graph.observed import Likelihood
from kelley.graph.precomputed import shared
from kelley.latent.imputed import CANDIDATE, Imputed, add_covariate_model
from kelley.latent.terms import Latent, hints
from kelley.regression.predictor import Predictor, rebuild
from kelley.regression.priors import Priors


class LatentRows:
    """`frame` has a rough guess in each blank covariate, which serves all but the likelihood."""

    def __init__(
        self,
        frame: pd.DataFrame,
        impute: Any,
        rights: Sequence[str | None],
        latents: Sequence[Latent],
        known: Collection[str],
        values: np.ndarray,
        context: Context,
    ) -> None:
        """`known` are the names in the `rights` that are no columns, besides the latents'."""
        self.given, self.frame, self._context = frame, frame, context
        names, evidence = [*(x.name for x in latents), *known], hints(latents, values)
        self.blanks = read_blanks(impute, rights, frame, names, evidence, context)
        self.imputed = [x.name for x in self.blanks.columns] if self.blanks else []
        if self.blanks:
            self.candidates, self._expanded, self.frame = self.blanks.candidates(
                frame, evidence, context
            )

    def check(self, predictors: Sequence[Predictor], sampled: Collection[str]) -> None:
        if self.blanks and sampled:
            raise ValueError(
                "`impute` needs the latents integrated out. Drop `marginalize=False`, `unit` and "
                "any prior on a latent itself, or drop the incomplete rows."
            )
        for grouping in (x for predictor in predictors for x in predictor.groups.groupings):
            for name in self.imputed:
                column = frames.column(self.given, frames.column_key(self.given, name))
                is_shared = (
                    column.mask(frames.blanks(column)).groupby(grouping.codes).nunique().max() < 2
                )
                if name in grouping.covariates or is_shared:
                    raise ValueError(
                        f"{name!r} describes the groups of {grouping.name!r} or has slopes by "
                        "them, so it cannot be imputed row by row. Fill it in, or drop those rows."
                    )

    def store(
        self,
        stored: Mapping[str, TensorVariable],
        predictors: Sequence[Predictor],
        is_observed: np.ndarray,
    ) -> dict[str, TensorVariable]:
        """Add the candidates. Gives `stored` for those of the observed rows."""
        owner, kept = self.candidates.owner, np.flatnonzero(is_observed[self.candidates.owner])
        designs = {
            x.data: rebuild(x.design.recipe, self._expanded, self._context) for x in predictors
        }
        added = {
            name: pm.Data(CANDIDATE + name, x)
            for name, x in (self.candidates._asdict() | designs).items()
        }
        return {
            name: added[name][shared(kept)] if name in designs else x[shared(owner[kept])]
            for name, x in stored.items()
        }

    def add_parameters(self, priors: Priors) -> dict[str, TensorVariable]:
        if not self.blanks:
            return {}
        base = rebuild(self.blanks.base, self.frame, self._context)
        features = np.column_stack([base, *(x.coded(self.frame) for x in self.blanks.columns)])
        return add_covariate_model(self.blanks, features, priors)

    def likelihood(self, given: Likelihood, is_observed: np.ndarray) -> Likelihood:
        if not self.blanks:
            return given
        owner, *rest = (x[is_observed[self.candidates.owner]] for x in self.candidates)
        return Imputed(given, self.blanks, Candidates(np.unique_inverse(owner)[1], *rest))
