import matplotlib.pyplot as plt
import numpy as np
import pytest

import kelley as kl


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def drawn(plot, formula, frame, **options):
    model = kl.range_restriction(formula, frame, **options)
    idata = kl.fit(model, chains=2, seed=1, progressbar=False)
    figure = plot(idata).get_viz("figure")
    figure.canvas.draw()
    return figure.axes


@pytest.mark.parametrize("selected_on", ["composite", None])
def test_the_boundary_parts_the_selected_from_the_imputed(selected_on):
    people = kl.simulate.admissions(seed=1).rename(columns={"test": r"fee $\x$"})
    formula = r"gpa ~ `fee $\x$` + grades"
    plane, outcomes = drawn(kl.plot.range_restriction, formula, people, selected_on=selected_on)
    imputed, selected = (points.get_offsets() for points in outcomes.collections)
    np.testing.assert_allclose(selected[:, 1], people["gpa"].dropna())
    assert len(imputed) == 800
    assert np.isfinite(imputed).all()
    cutoff = outcomes.lines[0].get_xdata()[0]
    assert (imputed[:, 0] > cutoff).sum() + (selected[:, 0] < cutoff).sum() <= 2
    boundary, lowest = plane.lines[0], people.dropna()["composite"].min()
    assert [sum(boundary.get_xy1()), sum(boundary.get_xy2())] == pytest.approx(
        [lowest, lowest], abs=0.05
    )


def test_residuals_show_a_bend_and_a_growing_spread():
    people = kl.simulate.admissions(6000, selection_rate=0.5, seed=1)
    score = people["composite"].abs()
    bent = np.random.default_rng(1).normal(score**2, 0.3 + score)
    people["gpa"] = np.where(people["selected"], bent, np.nan)
    panels = drawn(
        kl.plot.selection_residuals, "gpa ~ test + grades", people, selected_on="composite"
    )
    means, sds = ([bar.lines[0].get_ydata()[0] for bar in panel.containers] for panel in panels)
    assert min(means[0], means[-1]) > 0.2
    assert means[5] < -0.1
    assert sds[-1] > 3 * sds[0]


def test_a_frame_sorted_by_outcome_shows_no_bend_among_tied_scores():
    people = kl.simulate.admissions(4000, selection_rate=0.5, seed=1)
    people["band"] = people["composite"].round()
    frame = people.sort_values(["band", "gpa"])
    level, _ = drawn(kl.plot.selection_residuals, "gpa ~ band + test", frame, selected_on="band")
    means = [bar.lines[0].get_ydata()[0] for bar in level.containers]
    assert np.abs(means).max() < 3.5 / np.sqrt(200)


def test_a_bin_in_which_everyone_passes_keeps_its_interval():
    people = kl.simulate.admissions(family="bernoulli", seed=1)
    level, _ = drawn(
        kl.plot.selection_residuals, "passed ~ test + grades", people, family="bernoulli"
    )
    assert people.nlargest(25, "composite")["passed"].all()
    [[(_, lower), (_, upper)]] = level.containers[-1].lines[2][0].get_segments()
    assert lower < 0 < upper
