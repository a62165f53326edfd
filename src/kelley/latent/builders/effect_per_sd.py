"""The effect of one SD of each latent in `mese`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from kelley.data import frames
from kelley.data.formulas import Design
from kelley.graph.precomputed import shared
from kelley.latent.between import between_values
from kelley.latent.builders.latent_model import LatentModel
from kelley.latent.terms import change_over_sd


def reference_rows(frame: pd.DataFrame, reference: str | None) -> np.ndarray:
    chosen = np.ones(len(frame), bool) if reference is None else frames.flags(frame, reference) == 1
    if not chosen.any():
        raise ValueError(f"`reference` column {reference!r} is true in no row. Mark the group.")
    return chosen


def add_effect_per_sd(parts: LatentModel, design: Design, reference: np.ndarray) -> None:
    """Each latent's slope, averaged over the reference group, times its SD there."""
    pm.Data("reference", reference.astype(np.int8), dims="row")
    means = parts.units.means(design.matrix, reference)
    coef, effects = parts.parameters["coef"], []
    data, parameters = parts.likelihood.data(parts.stored), parts.parameters | parts.constants
    # Integrated latents stand at their means given the covariates, which is exact up to squares.
    values = dict(parts.likelihood.prior(data, parameters, pt).means) | parts.draws
    values |= between_values(list(parts.between), parts.stored, parts.parameters)
    for population in parts.populations:
        name, sd = population.name, pt.sqrt(population.variance(reference))
        is_plain = shared([float(factors == (name,)) for factors in design.latent_factors])
        effect = (coef * means * is_plain).sum() * sd
        for term, factors in enumerate(design.latent_factors):
            is_known = parts.between.keys() >= set(factors)
            if not is_known and (len(factors) > 1 or factors[0] not in parts.names):
                # Any other term contributes its mean change over one SD about each person.
                change = change_over_sd(factors, values, name, sd, pt)
                weights = parts.units.row_weights * shared(reference)
                shares = shared(design.matrix[:, term]) * weights / weights.sum()
                effect += coef[term] * (shares * change).sum()
        effects.append(effect)
    pm.Deterministic("effect_per_sd", pt.stack(effects), dims="latent")
