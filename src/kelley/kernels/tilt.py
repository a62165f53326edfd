"""A factor that makes a standard normal `x` skewed or heavy-tailed, for eight people at a time.

With `r = sqrt(1 + x^2)`, its log is `skew * x (r - 1) / 2 + tails * (x^2 / 2 - (r - 1))`. The
first term bends one side more than the other. The second trades a normal's tails for exponential
ones. A tilt is `(offsets, slopes, skews, tails)` by person, where `x = offset + slope * theta`.
Without one, all four are empty.
"""

from kelley.kernels import simd
from kelley.kernels.compiled import inlined
from kelley.kernels.simd import Floats, read

Tilt = tuple[Floats, Floats, Floats, Floats]


@inlined
def read_tilt(arrays: tuple, start: int) -> Tilt:
    offsets, slopes, skews, tails = arrays
    if len(offsets) == 0:
        return simd.full(0.0), simd.full(0.0), simd.full(0.0), simd.full(0.0)
    return read(offsets, start), read(slopes, start), read(skews, start), read(tails, start)


@inlined
def tilt_terms(tilt: Tilt, theta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Its log, and that log's slopes in `x` `skew` and `tails`."""
    offset, slope, skew, tails = tilt
    x = offset + slope * theta
    root = simd.sqrt(1.0 + x * x)
    excess, ratio, half = root - 1.0, x / root, 0.5 * x
    on_skew, on_tails = half * excess, half * x - excess
    on_x = (0.5 * skew) * (excess + x * ratio) + tails * (x - ratio)
    return skew * on_skew + tails * on_tails, on_x, on_skew, on_tails


@inlined
def tilt_bounds(tilt: Tilt) -> tuple[Floats, Floats]:
    """The most curvature that it adds, and how far off the real line its root's branch point is."""
    _, slope, skew, tails = tilt
    return (simd.absolute(skew) - simd.minimum(tails, 0.0)) * slope * slope, 1.0 / simd.absolute(
        slope
    )
