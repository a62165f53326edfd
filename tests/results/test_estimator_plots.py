import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import kelley as kl
from kelley.classical.estimates import wald_rows
from kelley.results.plots.canvas import MODEL

QUANTITIES = ["skill", "focal", "pay in $ above $10 " * 8, "age"]
TABLE = pd.concat(
    [
        wald_rows("no control", ["focal"], -0.37, 0.02),
        wald_rows("a $5 or $10 rule " * 8, QUANTITIES, [0.1, -0.15, 1, np.nan], [0.01] * 4),
        wald_rows("model", QUANTITIES, [0.2, -0.1, 2, 0], [0.02] * 4),
    ]
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_each_estimate_is_on_its_row_and_the_model_stands_out():
    collection = kl.plot.compare_estimators(TABLE)
    figure = collection.get_viz("figure")
    figure.canvas.draw()
    assert figure.get_tightbbox().x0 >= 0
    assert figure.get_tightbbox().x1 <= figure.get_figwidth()
    panel = collection.get_viz("plot", quantity="focal")
    points = [line for line in panel.lines if line.get_marker() != "None"]
    assert [tuple(p.get_xydata()[0]) for p in points] == [(-0.37, 0), (-0.15, 1), (-0.1, 2)]
    assert [p.get_color() == MODEL for p in points] == [False, False, True]
    assert panel.get_yticklabels()[2].get_text() == "model"


def test_quantities_pick_and_order_the_panels():
    figure = kl.plot.compare_estimators(TABLE, ["age", "skill"]).get_viz("figure")
    assert [panel.get_title() for panel in figure.axes] == ["age", "skill"]
    assert len(kl.plot.compare_estimators(TABLE, "focal").get_viz("figure").axes) == 1


def test_bad_input():
    with pytest.raises(ValueError, match=r"'skil'.*'skill'"):
        kl.plot.compare_estimators(TABLE, "skil")
    with pytest.raises(ValueError, match="'upper'"):
        kl.plot.compare_estimators(TABLE.drop(columns="upper"))
    with pytest.raises(TypeError, match="list"):
        kl.plot.compare_estimators([])
