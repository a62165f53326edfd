"""Factors of many levels, whose effects get a shared prior.

Under flat priors their noise inflates a latent's variance, and biases the slopes of any outcome
that is not normal. Each level is shrunk towards what its means of the other terms predict (Mundlak
1978), so slopes still come from comparisons within levels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data.formulas import Design
from kelley.data.terms import read_terms
from kelley.graph.coordinates import rescaled
from kelley.graph.precomputed import shared
from kelley.regression.priors import Priors, dimension, plain_name

_LEAST_LEVELS = 20


class Factor(NamedTuple):
    term: str
    columns: np.ndarray
    labels: list[str]
    """Of its columns, then of the reference level if it has one."""
    sizes: np.ndarray

    def between(self, root: np.ndarray, others: Sequence[int]) -> np.ndarray:
        """Coefficients that give the levels' means of the `others`, apart from a constant.

        `root` has the cross-products of the design, and last of a constant.
        """
        products = root[:, self.columns].T @ root

        if has_reference := len(self.labels) > len(self.columns):
            products = np.vstack([products, root[:, -1] @ root - products.sum(axis=0)])
        means = products[:, others] / (self.sizes / self.sizes.sum())[:, None]
        spreads = np.linalg.norm(root[:, others], axis=0)
        directions, sizes, _ = np.linalg.svd(
            (means - means.mean(axis=0)) / spreads, full_matrices=False
        )
        effects = directions[:, sizes > 1e-8]

        effects = (
            effects[:-1] - effects[-1]
            if has_reference
            else np.column_stack([effects, np.ones(len(effects))])
        )
        result = np.zeros((root.shape[1] - 1, effects.shape[1]))
        result[self.columns] = effects
        return result

    def add_deviations(self, priors: Priors, name: str, unit: float, terms: int) -> TensorVariable:
        """Add each level's deviation and their SD. Gives them as coefficients of all the terms."""
        name = plain_name(f"{name}[{self.term}]")
        sd = priors.prefixed(f"{name}_").spread("level_sd", unit)
        # Sampled on the scale of a rough posterior, whether the prior or the rows decide that.
        ratio = pt.sqrt(1 + sd**2 * shared(self.sizes / unit**2))
        dim = dimension("level", self.labels, name)
        effects = rescaled(name, pm.Normal.dist(0.0, ratio), 0.0, sd / ratio, dim)
        if len(self.labels) > len(self.columns):
            effects = effects[:-1] - effects[-1]
        return shared(np.zeros(terms))[shared(self.columns)].set(effects)


def large_factors(design: Design) -> list[Factor]:
    """The main effects that are coded as many indicators, of which a row has at most one."""
    found = []
    for term, at in design.blocks().items():
        if len(at) + 1 < _LEAST_LEVELS or design.latent_factors[at[0]]:
            continue
        if len(read_terms(term)[-1]) > 1:
            continue
        block = design.matrix[:, at]
        sizes, rest = block.sum(axis=0), 1 - block.sum(axis=1)
        if ((block == 0) | (block == 1)).all() and rest.min() >= 0:
            labels = [design.terms[column] for column in at] + ["reference"] * int(rest.any())
            found.append(Factor(term, at, labels, np.append(sizes, rest.sum())[: len(labels)]))
    return found
