import matplotlib.pyplot as plt
import pytest

from kelley.results.plots.canvas import literal, panels


@pytest.mark.parametrize("text", ["$5 to $10", r"$\nonsense^$", r"a\$b$", "$" * 200, ""])
def test_any_label_can_be_drawn(text):
    collection, _ = panels([text, text])
    figure = collection.get_viz("figure")
    figure.canvas.draw()
    plt.close(figure)


def test_long_labels_fit_and_stay_distinct():
    first, second = (literal("word " * 50 + end, width=20) for end in "AB")
    assert first != second
    assert len(first.splitlines()) == 3
    assert max(map(len, first.splitlines())) <= 20
    assert literal("$5") == r"\$5"
