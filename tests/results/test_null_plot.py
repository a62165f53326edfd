import matplotlib.pyplot as plt
import pytest

import kelley as kl


@pytest.mark.parametrize("post", ["post", "unchanged"])
def test_each_panel_holds_its_draws_and_its_observed_change(post):
    data = kl.simulate.prepost(seed=1).assign(unchanged=lambda frame: frame["pre"])
    table = kl.rtm_null(data, pre="pre", post=post, draws=500, seed=1).loc[[4, 1]]
    figure = kl.plot.rtm_null(table).get_viz("figure")
    figure.canvas.draw()
    for panel, row in zip(figure.axes, table.itertuples(), strict=True):
        assert panel.get_title().startswith(f"Bin {row.Index}")
        assert sum(bar.get_height() for bar in panel.containers[0]) == 500
        assert panel.lines[0].get_xdata()[0] == row.change
    plt.close(figure)
