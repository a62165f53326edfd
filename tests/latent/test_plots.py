"""The figures of latents and items show the numbers of their tables."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest

import kelley as kl

pytestmark = pytest.mark.xdist_group("latent_plots")
LONG = "a very long label that costs $5 and then $10, and goes on for quite a while more"


@cache
def fitted():
    table = kl.simulate.recovery_items().rename({"item_3": LONG})
    people = kl.simulate.recovery(400, seed=1).rename(columns={"item_3": LONG})
    people["group"] = np.where(people["focal"], LONG, "$x^$")
    latent = {"skill": kl.Items(table.index, "rasch", table, scaling=1)}
    model = kl.mese("y ~ skill + group", people, latent=latent)
    return kl.fit(model, seed=1, progressbar=False)


def axes_of(collection):
    figure = collection.get_viz("figure")
    figure.canvas.draw()
    plt.close(figure)
    assert all(panel.get_xlabel() for panel in figure.axes)
    return figure.axes


def test_true_values_are_drawn_by_group():
    [panel] = axes_of(kl.plot.true_values(fitted()))
    groups = [artist.get_offsets() for artist in panel.collections if artist.get_label()[0] != "_"]
    assert len(groups) == 2
    table = kl.true_values(fitted())
    np.testing.assert_allclose(
        np.sort(np.vstack(groups), 0), np.sort(table[["observed", "mean"]], 0)
    )


def test_plausible_values_spread_less_than_scores_and_more_than_means():
    [panel] = axes_of(kl.plot.plausible_values(fitted()))
    observed, means, *draws = (line.get_xdata().std() for line in panel.lines)
    assert len(draws) == 5
    assert means < np.mean(draws) < observed


def test_item_fit_shows_every_outfit():
    table = kl.item_fit(fitted(), draws=50)
    [panel] = axes_of(kl.plot.item_fit(table))
    drawn = np.concatenate([line.get_xdata() for line in panel.lines[:2]])
    np.testing.assert_allclose(np.sort(drawn), np.sort(table["outfit"]))


def test_information_and_its_standard_error():
    first, second = (panel.lines[0].get_ydata() for panel in axes_of(kl.plot.information(fitted())))
    np.testing.assert_allclose(first, kl.information(fitted())["information"])
    np.testing.assert_allclose(second, first**-0.5)


def test_classification_bars():
    axes = axes_of(kl.plot.classification(fitted(), 0.5, by="group"))
    table = kl.classification(fitted(), 0.5, by="group")
    np.testing.assert_allclose([bar.get_width() for bar in axes[1].patches], table["sensitivity"])


def test_estimators_from_a_fit():
    assert len(axes_of(kl.plot.compare_estimators(fitted()))) == 4
