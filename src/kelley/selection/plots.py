"""Who was selected, what the model imputes for the rest, and whether its line fits."""

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from scipy import special

from kelley.classical.estimates import interval_probability
from kelley.classical.glm import LOGISTIC, regress
from kelley.results.plots.canvas import MODEL, MUTED, OBSERVED, fit_of, legend, literal, panels
from kelley.selection.applicants import invert, whiten
from kelley.selection.likelihood import outcome_predictor
from kelley.selection.reader import SelectionFit

_MOST_POINTS, _MOST_FITTED, _MOST_BINS = 3000, 20_000, 10


def range_restriction(idata: xr.DataTree, seed: int | None = 0) -> PlotCollection:
    """Outcomes along the selection score: seen for the selected, and one imputation for the rest.

    With two or more predictors, another panel shows the applicants on the first two. The score is
    `selected_on`, the only predictor, or else the combination that best predicts selection.
    """
    fit, rng = fit_of(idata, SelectionFit, "range_restriction"), np.random.default_rng(seed)
    (score, score_name), seen, outcome = _selection_score(fit), fit.seen, fit.outcome
    if not seen.all():
        [outcome] = fit.true_value_draws(None, rng.integers(fit.size, size=1), rng)[1]
    if fit.record["family"] == "bernoulli":
        outcome = outcome + rng.uniform(-0.15, 0.15, len(outcome))
    is_shown = rng.permutation(len(seen)) < _MOST_POINTS
    plane = fit.basis[:, 1:3]
    has_plane = plane.shape[1] == 2
    titles = ["Applicants"] * has_plane + ["Outcomes"]
    collection, axes = panels(titles, size=(4.8, 4.4))
    views = [tuple(plane.T)] * has_plane + [(score, outcome)]
    groups = [
        (~seen, MODEL, "x", "not selected (outcome imputed)"),
        (seen, OBSERVED, "o", "selected"),
    ]
    for panel, (x, y) in zip(axes, views, strict=True):
        for rows, color, marker, label in groups:
            if (rows := rows & is_shown).any():
                panel.scatter(x[rows], y[rows], 12, color, marker=marker, alpha=0.5, label=label)
    axes[-1].set(xlabel=literal(score_name, 44, 2), ylabel=literal(fit.record["outcome"], 44, 2))
    if has_plane:
        first, second = (fit.labels("selection_term")[at] for at in fit.record["kept"][1:3])
        axes[0].set(xlabel=literal(first, 44, 2), ylabel=literal(second, 44, 2))

    if not seen.all():
        # Where selection was not strictly by the score, this is the cutoff that would fill as
        # many places.
        takes_high = score[seen].mean() > score[~seen].mean()
        cutoff = np.quantile(score, (~seen).mean() if takes_high else seen.mean())
        axes[-1].axvline(cutoff, color="black", linestyle="--", label="selection boundary")
        if fit.basis.shape[1] == 3:
            base, *weights = np.linalg.lstsq(fit.basis, score)[0]
            centre, sds = plane.mean(axis=0), plane.std(axis=0)
            normal = weights * sds
            point = centre + sds * normal * (cutoff - base - centre @ weights) / (normal @ normal)
            along = point + sds * [-normal[1], normal[0]] / np.linalg.norm(normal)
            axes[0].axline(tuple(point), tuple(along), color="black", linestyle="--")
    legend(collection, columns=3 if has_plane else 2)
    return collection


def selection_residuals(idata: xr.DataTree) -> PlotCollection:
    """The selected's standardised residuals along the selection score, and their spread, in bins.

    The correction extends a straight line with constant spread to the rejected. A bend in the
    first panel, or a trend in the second, shows that failing even where outcomes are seen.
    """
    fit = fit_of(idata, SelectionFit, "selection_residuals")
    score, score_name = _selection_score(fit)
    score, outcome = score[fit.seen], fit.outcome[fit.seen]
    predictor = outcome_predictor(fit.designs(fit.seen), fit.mean_parameters)
    is_gaussian = fit.family.is_normal
    if is_gaussian:
        residuals = (outcome - predictor) / fit.draws("residual_sd").mean()
    else:
        chance = special.ndtr(predictor).clip(1e-9, 1 - 1e-9)
        residuals = (outcome - chance) / np.sqrt(chance * (1 - chance))

    titles = ["Is the line straight?", "Is the spread constant?"]
    collection, (level, spread) = panels(titles, size=(4.8, 4.0), sharex=True)
    shuffled = np.random.default_rng(0).permutation(len(score))
    shown = shuffled[:_MOST_POINTS]
    level.scatter(score[shown], residuals[shown], 10, MUTED, alpha=0.3, lw=0, label="selected")
    count, highest = int(np.clip(len(score) // 25, 2, _MOST_BINS)), 0.0
    # Ties are split at random, or a frame sorted by outcome would show a bend.
    for rows in np.array_split(shuffled[np.argsort(score[shuffled], kind="stable")], count):
        own, middle = residuals[rows], score[rows].mean()
        reach = special.stdtrit(len(own) - 1, (1 + interval_probability()) / 2) / len(own) ** 0.5
        if is_gaussian:
            sd = mean_error = own.std(ddof=1)
            sd_error = np.square(own - own.mean()).std() / (2 * sd) if sd else 0.0
        else:
            # A bin in which everyone passes has no spread of its own, so the model's is used.
            sd, mean_error = np.sqrt(np.mean(own**2)), 1.0
            sd_error = np.sqrt(np.mean(1 / (chance * (1 - chance))[rows] - 4).clip(0)) / 2
        label = "bin, with its interval"
        level.errorbar(middle, own.mean(), reach * mean_error, fmt="o", color=OBSERVED, label=label)
        spread.errorbar(middle, sd, reach * sd_error, fmt="o", color=OBSERVED)
        highest = max(highest, sd)
    for panel, height, name in ((level, 0, "Standardised residual"), (spread, 1, "Residual SD")):
        panel.axhline(height, color=MODEL, label="assumed")
        panel.set(xlabel=literal(score_name, 44, 2), ylabel=name)
    # One bin's very wide interval must not flatten the others.
    spread.set_ylim(0, max(1.5, min(spread.get_ylim()[1], 2 * highest)))
    legend(collection)
    return collection


def _selection_score(fit: SelectionFit) -> tuple[np.ndarray, str]:
    if fit.record["selected_on"] is not None:
        return fit.data("selector"), fit.record["selected_on"]
    if fit.basis.shape[1] == 2:
        return fit.basis[:, 1], fit.labels("term")[fit.record["kept"][1]]
    if fit.record["has_summary"]:
        # With no rejected rows, selection shows only in how far it moved the means.
        whitened = (fit.basis @ invert(fit.data("applicant_summary")))[:, 1:]
        weights = whitened.mean(axis=0)
    else:
        whitened = whiten(fit.basis)
        rows = np.random.default_rng(0).permutation(len(whitened))[:_MOST_FITTED]
        # A strict cutoff makes the slopes huge, but only their direction is used.
        slopes = regress(fit.seen[rows], whitened[rows], LOGISTIC).coefficients
        whitened, weights = whitened[:, 1:], np.nan_to_num(slopes[1:])
    return whitened @ weights / (np.linalg.norm(weights) or 1.0), "Estimated selection score"
