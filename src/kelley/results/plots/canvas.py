"""What every figure shares: a grid of panels, colours, and labels that are safe to draw."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from kelley.results.reader import Fit, read_fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MODEL, OBSERVED = PALETTE[:2]
MUTED = "#707070"


def literal(text: object, width: int = 32, lines: int = 3) -> str:
    """A user's text, wrapped to fit and with no `$` read as mathematics.

    Text that would still be too long loses its middle, since similar labels differ at their ends.
    """
    wrapped = textwrap.wrap(str(text), width)
    if len(wrapped) > lines:
        wrapped = [*wrapped[: lines - 1], "…" + str(text)[1 - width :].lstrip()]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(
    titles: Sequence[object] = ("",),
    *,
    dim: str = "panel",
    columns: int = 3,
    size: tuple[float, float] = (4.0, 3.2),
    margin: float = 0.0,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[PlotCollection, list[Axes]]:
    """A collection with one panel per title along `dim`, and its Matplotlib axes in order.

    `size` is one panel's, in inches, and `margin` is extra width for long tick labels.
    """
    names = [str(title) for title in titles]
    rows = math.ceil(len(names) / columns)
    columns = math.ceil(len(names) / rows)
    # ArviZ merges panels that have the same coordinate.
    labels = names if len(set(names)) == len(names) else np.arange(len(names))
    collection = PlotCollection.wrap(
        xr.Dataset({"title": (dim, names)}, coords={dim: labels}),
        cols=[dim],
        col_wrap=columns,
        backend="matplotlib",
        figure_kwargs={
            "figsize": (margin + size[0] * columns, size[1] * rows),
            "layout": "constrained",
            "sharex": sharex,
            "sharey": sharey,
        },
    )
    axes = list(collection.viz["plot"].values)
    for panel, name in zip(axes, names, strict=True):
        panel.set_title(literal(name, width=int(9 * size[0])), fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
    return collection, axes


def row_panels(
    names: Iterable[object], titles: Sequence[object], width: float, **options: Any
) -> tuple[PlotCollection, list[Axes]]:
    """`panels` that have a labelled row for each name, from the top down."""
    labels = [literal(name, lines=2) for name in names]
    height = 1.3 + len(labels) * (0.42 if any("\n" in label for label in labels) else 0.3)
    margin = 0.08 * max(len(line) for label in labels for line in label.split("\n"))
    collection, axes = panels(titles, size=(width, height), margin=margin, sharey=True, **options)
    for panel in axes:
        panel.set_yticks(range(len(labels)), labels)
        panel.set_ylim(len(labels) - 0.5, -0.5)
    return collection, axes


def legend(collection: PlotCollection, columns: int = 4) -> None:
    """One legend above the figure, listing each labelled artist's label once."""
    figure = collection.get_viz("figure")
    entries: dict[str, object] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(
        entries.values(), entries.keys(), loc="outside upper center", ncols=columns, frameon=False
    )


def trim_axis(panel: Axes, axis: str, x: Any, y: Any, keep: Any) -> None:
    """Where a few far-off points would flatten the rest, mark them at the edge of `axis`.

    The values in `keep` stay in view.
    """
    points = {"x": np.asarray(x, float), "y": np.asarray(y, float)}
    values = points[axis]
    if len(ordered := np.sort(values[np.isfinite(values)])) < 3:
        return
    tail = math.ceil(len(ordered) / 20)
    low, high = ordered[tail], ordered[-1 - tail]
    shown = np.append(ordered[abs(ordered - (low + high) / 2) <= 5 * (high - low)], keep)
    ends = np.array([np.nanmin(shown), np.nanmax(shown)])
    if not 0 < 3 * np.ptp(ends) < np.ptp(getattr(panel, f"get_{axis}lim")()):
        return
    ends += np.ptp(ends) * np.array([-0.05, 0.05])
    panel.set(**{f"{axis}lim": ends})
    if (is_off := (values < ends[0]) | (values > ends[1])).any():
        across, up = (own[is_off] for own in (points | {axis: values.clip(*ends)}).values())
        panel.plot(across, up, "*", color="black", clip_on=False, label="off the scale")


def fit_of[Reader: Fit](idata: xr.DataTree, reader: type[Reader], figure: str) -> Reader:
    """For a figure that serves one family."""
    if not isinstance(fit := read_fit(idata), reader):
        fit.refuse(f"plot.{figure}")
    return fit


def table_of(source: Any, tabulate: Callable[..., pd.DataFrame], **options: Any) -> pd.DataFrame:
    """For a figure that takes a result's table, or what that table is made from."""
    if not isinstance(source, pd.DataFrame):
        return tabulate(source, **options)
    if options:
        raise ValueError(f"`{min(options)}` has no effect on a finished table. Pass the fit.")
    return source


def refuse_many_groups(count: int) -> None:
    if count > len(PALETTE):
        raise ValueError(f"`by` has {count} groups; at most {len(PALETTE)} can be told apart.")


def evenly(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """At most `count` rows, evenly spaced."""
    return table.iloc[np.linspace(0, len(table) - 1, min(count, len(table))).round().astype(int)]
