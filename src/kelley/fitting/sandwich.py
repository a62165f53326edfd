"""Draws of a weighted pseudo-posterior, rescaled to the design-based (sandwich) covariance.

All the work is in whitened coordinates, where the bread is the identity. The meat is the design
variance of the total score plus the prior's curvature, so what only the prior determines is kept.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy import linalg, special

from kelley.data.labels import decode_index
from kelley.data.leverage import Leverage
from kelley.data.survey import Survey, check_survey
from kelley.data.survey_variance import Clustered, SurveyDesign
from kelley.fitting.pointwise import Parts
from kelley.fitting.target import Target
from kelley.fitting.whitening import MOST_PARAMETERS, Whitening
from kelley.graph.precomputed import Values, stored_inputs
from kelley.graph.record import UNIT_OF_ROW, model_record

LEAST_DF = 3
"""Below this, a t distribution has no SD."""
_STEP = 0.05  # In posterior SDs: far above the integral's error, and small beside any skew.
_BLOCK = 32
_MOST_SCORES = 10_000_000
_SUSPECT_SHRINKAGE = 0.25


class Rescaled(NamedTuple):
    points: np.ndarray
    loadings: np.ndarray
    """Cluster or replicate by parameter: how each deviation covaries with `standard`."""
    standard: np.ndarray
    """Draw by parameter: the draws before `stretch`, with the identity for their covariance."""
    stretch: np.ndarray
    """For each draw, the factor that turns a normal into a t with a sample mean's df."""
    gains: np.ndarray
    """For each cluster or replicate, the CR2 factor of a sample mean."""


def design_for(model: pm.Model, survey: Survey) -> SurveyDesign:
    """The survey by the model's rows, if the model can take one."""
    check_survey(survey)
    record = model_record(model)
    if record is None:
        raise ValueError("`survey` needs a model from one of kelley's builders, such as `kl.mese`.")
    if effects := list(record["group_effects"].values()):
        name = min(effects[0]["groupings"], key=lambda x: len(x["columns"]))["columns"][0]
        raise ValueError(
            "`survey` cannot weight a model with group effects, which would need a weight for each "
            "level. For the population's coefficients, remove the group terms and any `between`, "
            f"and pass `kl.Survey(data, weights=..., cluster={name!r})`. For the groups' own "
            "effects, fit without `survey`, with whatever decided the weights among the terms."
        )
    if record["per_person"]:
        raise ValueError(
            f"`survey` needs every latent integrated out, but this model samples "
            f"{list(record['per_person'])} for each person or unit. Build it with "
            "`marginalize=True`, one row for each person and no prior on a latent itself. A "
            "measure of your own must be the only one that needs numerical integration."
        )
    units = model[UNIT_OF_ROW].get_value().astype(np.int64)
    design = survey.matched(decode_index(record["index"]), units, record.get("digests"))
    if not design.weights[units >= 0].any():
        raise ValueError("Every row with data has a weight of 0. Check the survey's `weights`.")
    if design.df < LEAST_DF:
        raise ValueError(
            f"The design has {design.df:g} degrees of freedom, and `fit` needs {LEAST_DF}. Check "
            "that `cluster` names the sampled units, such as schools, and that any `replicates` "
            "are all listed. Or merge strata, after giving every cluster a label of its own."
        )
    if not design.weights.all():
        _refuse_empty_groups(model, design.weights)
    return design


def _refuse_empty_groups(model: pm.Model, weights: np.ndarray) -> None:
    """A moment among rows that all have a weight of 0 is 0 / 0."""
    plain, weighted = Values(), Values(weights)
    for variable in model.deterministics:
        stored = [x for x in stored_inputs([variable]) if isinstance(x, TensorVariable)]
        with np.errstate(all="ignore"):
            pairs = zip(plain.of(stored), weighted.of(stored), strict=True)
        if any(np.isfinite(old).all() and not np.isfinite(new).all() for old, new in pairs):
            raise ValueError(
                f"{variable.name!r} describes a group of rows, such as `reference`, that all have "
                "a weight of 0. Choose another group, or check the survey's `weights`."
            )


class Sandwich:
    """Made before sampling, so that a model which cannot be adjusted is refused at once."""

    def __init__(self, target: Target, whitening: Whitening | None, design: SurveyDesign) -> None:
        if whitening is None:
            raise ValueError(
                "`survey` needs a posterior with one roughly normal peak and at most "
                f"{MOST_PARAMETERS:,} parameters, which this model lacks. Fix or give tighter "
                "priors to weakly determined parameters, and write hierarchical priors non-centred."
            )
        self.target, self.design, self.parts = target, design, Parts(target)
        self.mode, self.root = whitening
        units = target.model[UNIT_OF_ROW].get_value()
        found, first_rows = np.unique(units, return_index=True)
        self.first_rows = first_rows[found >= 0]

        steps = _STEP * self.root.T
        priors, slopes = self.parts.prior(self.mode + np.vstack([steps, -steps, 0 * self.mode]))
        curvature = (slopes[target.size : -1] - slopes[: target.size]) @ self.root / (2 * _STEP)
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        self.prior_curvature = (vectors * np.maximum(values, 0)) @ vectors.T
        likelihood = self._likelihood(self.mode)
        if not np.isclose(likelihood + priors[-1], target(self.mode)[0], rtol=1e-6, atol=1e-3):
            raise ValueError(
                "The survey's weights do not reach this model's likelihood. Pass the model as its "
                "builder returned it, and fix parameters with `priors=`."
            )
        self._refuse_boundary(likelihood)
        self.deviations, self.leverage = self._score_deviations()

    def rescale(self, points: np.ndarray, rng: np.random.Generator) -> Rescaled:
        """Stretch draws (chain, draw, parameter) about their mean."""
        flat = np.concatenate(points)
        centre = flat.mean(axis=0)
        whitened = np.linalg.solve(self.root, (flat - centre).T).T
        sampling = self.deviations.T @ self.deviations
        values, vectors = np.linalg.eigh(sampling + self.prior_curvature)
        # A symmetric root is the map that moves draws least, whatever the parameters' order.
        lengths = np.sqrt(np.maximum(values, 1e-12 * values[-1]))
        inverse, root = (vectors / lengths) @ vectors.T, (vectors * lengths) @ vectors.T

        # Only the design's share of each direction is estimated, so only it gets a t's tails.
        share = inverse @ sampling @ inverse
        axes, df = self._tail_axes(root, inverse, share)
        levels = (rng.permutation(len(flat)) + 0.5) / len(flat)
        shares = np.clip(np.vecdot(axes.T @ share, axes.T), 0, 1)
        factors = np.sqrt(1 + shares * (_stretch(levels, df) ** 2 - 1))
        moved = centre + (whitened @ axes * factors) @ (self.root @ root @ axes).T

        design, gains = self.design, np.ones((len(self.deviations), 1))
        df = np.array([design.df])
        if isinstance(design, Clustered) and design.corrected:
            mean = Leverage(design, design.weights[self.first_rows, None] ** 0.5, self.first_rows)
            gains, df = mean.corrected(gains), mean.df(np.ones((1, 1)))
        loadings, stretch = self.deviations @ inverse, _stretch(levels, df)[:, 0]
        return Rescaled(moved.reshape(points.shape), loadings, whitened, stretch, gains[:, 0])

    def _tail_axes(
        self, root: np.ndarray, inverse: np.ndarray, share: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Uncorrelated directions of the rescaled draws, and the degrees of freedom of each.

        The coefficients come first, from fewest df to most. What one shares with those before it
        has their heavier tails, so none is too narrow.
        """
        target, model = self.target, self.target.model
        if self.leverage is None:
            return np.linalg.eigh(share)[1], np.full(target.size, self.design.df)
        graphs = target.of_parameters(model.replace_rvs_by_values([model["coef"]]))
        steps = _STEP * np.vstack([self.root.T, -self.root.T])
        up, down = target.evaluate(graphs, self.mode + steps)[0].reshape(2, target.size, -1)
        slopes = (up - down).T[(up != down).any(axis=0)][: target.size]
        df = self.leverage.df(slopes)
        first, rest = np.hsplit(linalg.qr(root @ slopes[np.argsort(df)].T)[0], [len(df)])
        rest = rest @ np.linalg.eigh(rest.T @ share @ rest)[1]
        return np.hstack([first, rest]), np.append(np.sort(df), self.leverage.df(rest.T @ inverse))

    def _likelihood(self, point: np.ndarray) -> float:
        return float(self.design.weights[self.first_rows] @ self.parts.log_likelihoods(point))

    def _score_deviations(self) -> tuple[np.ndarray, Leverage | None]:
        """By cluster or replicate, and parameter. Rows' scores are held a block at a time."""
        design, log_likelihoods = self.design, self.parts.log_likelihoods
        # The scores' outer products estimate each cluster's information, from enough of the rows.
        rows = self.first_rows[:: len(self.first_rows) * self.target.size // _MOST_SCORES + 1]
        blocks, roots = [], []
        for start in range(0, self.target.size, _BLOCK):
            steps = _STEP * self.root.T[start : start + _BLOCK]
            scores = np.zeros((len(steps), len(design.weights)))
            for row, step in zip(scores, steps, strict=True):
                change = log_likelihoods(self.mode + step) - log_likelihoods(self.mode - step)
                row[self.first_rows] = change / (2 * _STEP)
            blocks.append(design.deviations(scores.T))
            roots.append((scores[:, rows] * design.weights[rows] ** 0.5).T)
        if not (isinstance(design, Clustered) and design.corrected):
            return np.hstack(blocks), None
        leverage = Leverage(design, np.hstack(roots), rows)
        return leverage.corrected(np.hstack(blocks)), leverage

    def _refuse_boundary(self, likelihood: float) -> None:
        """Refuse a peak that only the change of variables holds away from a parameter's limit."""
        model, root = self.target.model, self.root
        variances = np.square(root).sum(axis=1)
        prior_shares = (root @ self.prior_curvature * root).sum(axis=1) / variances
        sizes = [int(np.prod(shape)) for shape in self.target.shapes]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        for at in np.flatnonzero((variances > 0.4**2) & (prior_shares < 0.1)):
            variable = model.values_to_rvs[model.value_vars[owners[at]]]
            if model.rvs_to_transforms[variable] is None:
                continue
            far = 6.0 * (np.arange(len(root)) == at)
            if any(self._likelihood(self.mode + side * far) >= likelihood for side in (-1, 1)):
                raise ValueError(
                    f"The data put {variable.name!r} at the edge of its range, where design-based "
                    "intervals do not hold. Fix it, or give it an informative prior, with "
                    "`priors=`."
                )


def _stretch(levels: np.ndarray, df: np.ndarray) -> np.ndarray:
    """By draw and direction, the factor that turns a normal into a t."""
    # Draws need an SD, so a t of fewer df gives way to a wider one with the same 89% interval.
    kept = np.maximum(df, LEAST_DF)
    widening = special.stdtrit(df, 0.945) / special.stdtrit(kept, 0.945)
    return widening * np.sqrt(kept / special.chdtri(kept, levels[:, None]))


def shrinkage_problems(before: xr.Dataset, after: xr.Dataset) -> list[str]:
    """The sandwich is near zero for whatever a single cluster determines."""
    if "coef" not in before:
        return []
    old, new = (draws["coef"].std(("chain", "draw")) for draws in (before, after))
    is_suspect = (new < _SUSPECT_SHRINKAGE * old) & (old > 1e-12 * abs(before["coef"]).max())
    if not is_suspect.any():
        return []
    return [
        f"The design makes the intervals of {old['term'][is_suspect].to_numpy().tolist()} under a "
        "quarter as wide as independent rows would. If one or two clusters determine such a term, "
        "as with a dummy for each cluster, its interval is far too narrow: do not report it."
    ]
