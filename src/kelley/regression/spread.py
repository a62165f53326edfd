"""`spread=`: a regression for log SDs, which leaves their root mean square as it is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.data import formulas
from kelley.data.distinct_rows import first_of
from kelley.data.formulas import Context, Design
from kelley.data.groupings import read_error_free
from kelley.data.terms import read_terms
from kelley.graph.precomputed import precompute
from kelley.graph.special import functions
from kelley.graph.units import Units
from kelley.regression.linear import linear
from kelley.regression.predictor import Predictor, Scale, without_intercept
from kelley.regression.priors import PRIOR_WIDTH, Priors

PATTERNS = ("spread_patterns", "spread_shares")
"""The likelihood's names for `patterns_of` the fitted rows."""
_MOST_LEVELS, _LEAST_ROWS, _MOST_TERMS = 12, 10, 24
_LOG_RATIO_SD = 0.4


def read_spread(
    right: str | None,
    designs: Sequence[Design],
    frame: pd.DataFrame,
    latents: Collection[str],
    context: Context,
) -> Design | None:
    """None where every row has the same SDs. By default, the groups that the `designs` name."""
    if right is None:
        if not (groups := _groups(designs)):
            return None
        right = formulas.error_free_part(" + ".join(groups), (), frame=frame, context=context)
    design, effects = read_error_free("spread", right, frame, latents, context)
    if effects:
        raise ValueError("`spread` takes no group effects. Name the column as an ordinary term.")
    design = without_intercept(design, "`spread` needs its intercept.")
    return design if design.terms else None


def _groups(designs: Sequence[Design]) -> list[str]:
    """The binary and categorical main effects that have few levels, and rows to compare them by."""
    found: dict[str, int] = {}
    for design in designs:
        for term, at in design.blocks().items():
            if term == "Intercept" or design.latent_factors[at[0]] or len(at) > _MOST_LEVELS:
                continue
            sizes = np.sort(np.bincount(first_of(design.matrix[:, at])[1]))
            is_main = len(read_terms(term)[-1]) == 1
            is_group = (
                2 <= len(sizes) <= min(len(at) + 1, _MOST_LEVELS) and sizes[-2] >= _LEAST_ROWS
            )
            if is_main and is_group and sum(found.values()) + len(at) <= _MOST_TERMS:
                found[term] = len(at)
    return list(found)


class Spread:
    """Adds the regression's data and coefficients to the model in context."""

    def __init__(self, design: Design, units: Units) -> None:
        self.design, self.units = design, units
        self.predictor = Predictor(design, "spread", "spread", "spread_term")
        self.stored = self.predictor.store()
        self.patterns = precompute(partial(patterns_of, design.matrix), units.row_weights)
        self.constants = dict(zip(PATTERNS, self.patterns, strict=True))

    def add(
        self,
        priors: Priors,
        key: str,
        latents: Sequence[str | None] = (None,),
        kept: Sequence[int] | None = None,
    ) -> TensorVariable:
        """The prior is on the log ratio between any two levels, or over two SDs of another term."""
        roots = []
        for at in self.design.blocks().values():
            rows = self.design.matrix[:, at]
            levels = rows[first_of(rows)[0]]
            rows, weight = (levels, 2) if len(levels) == len(at) + 1 else (rows, 4 / len(rows))
            roots.append(np.linalg.qr(rows - rows.mean(axis=0), mode="r") * np.sqrt(weight))
        root = linalg.block_diag(*roots)
        scales = [Scale(0.0, _LOG_RATIO_SD / PRIOR_WIDTH, latent=name) for name in latents]
        return replace(self.predictor, key=key).add_coefficients(
            priors, *scales, matrices=[root * np.sqrt(len(root))], kept=kept
        )

    def mean_square_ratio(self, coef: TensorVariable, among: np.ndarray) -> Any:
        """The mean variance among some rows, over that in the whole sample."""
        if among.all():
            return 1.0
        own = precompute(
            lambda weights: patterns_of(self.design.matrix, weights * among), self.units.row_weights
        )
        part, whole = (log_root_mean_square(coef, x, pt)[0] for x in (own, self.patterns))
        return pt.exp(2 * (part - whole))


def patterns_of(matrix: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The distinct rows, and the log of their shares."""
    first, codes = first_of(matrix)
    shares = np.bincount(codes, weights) / weights.sum()
    return [matrix[first], np.log(np.maximum(shares, 1e-300))]


def log_root_mean_square(coef: Any, patterns: Sequence[Any], xp: Any) -> Any:
    squares = 2 * linear(patterns[0], coef) + patterns[1]
    return functions(xp).logsumexp(squares, axis=-1, keepdims=True) / 2


def sd_ratios(
    key: str, data: Mapping[str, Any], parameters: Mapping[str, Any], xp: Any, at: Any = ...
) -> Any:
    """Each row's SD over the sample's root mean square. `at` picks a latent."""
    if key not in parameters:
        return 1.0
    coef = parameters[key][at]
    patterns = [parameters[name] for name in PATTERNS]
    return xp.exp(linear(data["spread"], coef) - log_root_mean_square(coef, patterns, xp))
