"""How well each item fits, and how precisely a test measures."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from kelley.classical import arguments as check
from kelley.kernels import curves
from kelley.kernels.outfit import squared_residuals
from kelley.latent.latent_reader import LatentFit
from kelley.latent.measures.items import Items
from kelley.latent.terms import Latent
from kelley.results.batches import in_threads
from kelley.results.reader import read_fit
from kelley.results.summaries import interval


def item_fit(
    idata: xr.DataTree, *, draws: int = 200, seed: int | None = 0, **passed_again: Any
) -> pd.DataFrame:
    """Each item's outfit, the mean squared standardised residual, with a predictive check.

    Returns
    -------
    DataFrame
        By item: `n` answers, the posterior mean `outfit`, the `lower` and `upper` ends of outfit
        in replicated data, and `p_value`, the share of draws in which the replicated outfit is at
        least the observed. Near 0 marks a noisy item, and near 1 one that is too predictable.
    """
    fit, latents = _item_latents(idata, "item_fit", passed_again)
    rng, chosen = np.random.default_rng(seed), fit.thinned(check.size("draws", draws))
    people = fit.people
    responses = [np.ascontiguousarray(people.values[:, latent.columns]) for latent in latents]
    answers = [(~np.isnan(own)).sum(axis=0) for own in responses]

    def sums(at: int, uniforms: np.ndarray, by_answer: list[np.ndarray]) -> np.ndarray:
        parameters = fit.parameters(at)
        values = people.given(parameters, uniforms).draws
        return np.hstack(
            [
                squared_residuals(values[x.name], own, chances, *_test(x, parameters))[0]
                for x, own, chances in zip(latents, responses, by_answer, strict=True)
            ]
        )

    squares = in_threads(
        sums,
        chosen,
        (people.uniforms(rng, 1)[:, 0] for _ in chosen),
        ([rng.random(own.sum()) for own in answers] for _ in chosen),
    )
    counts = np.concatenate(answers)
    observed, replicated = np.stack(list(squares), axis=1) / np.maximum(counts, 1)
    lower, upper = interval(replicated)
    columns = {"outfit": observed.mean(axis=0), "lower": lower, "upper": upper}
    columns["p_value"] = (replicated >= observed).mean(axis=0)
    names = pd.Index([name for latent in latents for name in latent.measure.columns], name="item")
    table = pd.DataFrame({"n": counts} | columns, index=names)
    table.loc[counts == 0, list(columns)] = np.nan
    return table


def information(
    source: xr.DataTree | Items,
    theta: ArrayLike | None = None,
    *,
    name: str | None = None,
    by_item: bool = False,
    **passed_again: Any,
) -> pd.DataFrame:
    """The information and standard error of a whole test, along the latent.

    Parameters
    ----------
    source
        A fit, whose curves are averaged over the posterior, or `Items` with fixed parameters.
    theta
        Where to evaluate. By default, a range that covers the items.
    name
        Which latent, if several have items.
    by_item
        Give each item's information in a column of its own instead.

    Returns
    -------
    DataFrame
        Columns `theta`, `information` and `se`, for someone who answers every item.

    Examples
    --------
    >>> import pandas as pd, kelley as kl
    >>> table = pd.DataFrame({"b": 0.0}, index=[f"q{number}" for number in range(20)])
    >>> items = kl.Items(table.index, kind="rasch", parameters=table, scaling=1)
    >>> kl.information(items, [0, 2])["se"].round(4).tolist()
    [0.4472, 0.6901]
    """
    if not isinstance(source, xr.DataTree) and getattr(source, "has_curves", False):
        if name is not None or passed_again:
            raise ValueError("`name` and `latent` describe a fit. With `Items`, leave them out.")
        items = Items.from_table(source.table)
        names, tests = list(items.columns), [items.curves({})]
    else:
        fit, latents = _item_latents(source, "information", passed_again)
        latent = latents[0] if name is None and len(latents) == 1 else fit.latent(name)
        chosen = fit.thinned((20 if by_item else 200) if latent.variables else 1)
        names = list(latent.measure.columns)
        tests = [_test(latent, fit.parameters(at)) for at in chosen]
    if theta is None:
        slopes, steps, *_ = tests[0]
        low, high = np.quantile(steps, [0.05, 0.95]) + 3 / np.median(slopes) * np.array([-1, 1])
        theta = np.linspace(low, high, 161)
    points = np.array(theta, float, ndmin=1)
    if points.ndim != 1 or not np.isfinite(points).all():
        raise ValueError("`theta` must be a list of finite numbers.")

    def mean_curve(shares: np.ndarray) -> np.ndarray:
        return np.mean([curves.information(points, shares, *test)[0] for test in tests], axis=0)

    if by_item:
        columns = dict(zip(names, map(mean_curve, np.eye(len(names))), strict=True))
        return pd.DataFrame(columns, index=pd.Index(points, name="theta"))
    total = mean_curve(np.ones(len(names)))
    return pd.DataFrame({"theta": points, "information": total, "se": total**-0.5})


def _item_latents(idata: Any, result: str, passed_again: Any) -> tuple[LatentFit, list[Latent]]:
    fit = read_fit(idata, **passed_again)
    if isinstance(fit, LatentFit):
        latents = [x for x in fit.likelihood.latents if x.measure.has_curves]
        if latents:
            return fit, latents
    raise ValueError(f"`{result}` needs a model with a latent measured by `Items`.")


def _test(latent: Latent, parameters: dict[str, np.ndarray]) -> curves.Test:
    if not latent.measure.has_curves:
        raise ValueError(f"{latent.name!r} is not measured by `Items`.")
    return latent.measure.curves(latent.own(parameters))
