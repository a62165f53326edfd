"""The settings of PyTensor that a model needs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import pymc as pm
import pytensor


def require_double_precision() -> None:
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"PyTensor has floatX={pytensor.config.floatX}, which is too coarse for these models. "
            "Set floatX=float64 in PYTENSOR_FLAGS or .pytensorrc, and start Python again."
        )


@contextmanager
def lean_graphs() -> Iterator[None]:
    """Skip garbage collection and each node's stack trace: a fifth of the time that graphs take."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with pytensor.config.change_flags(traceback__limit=0):
            yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def new_model() -> Iterator[pm.Model]:
    """An empty model, apart from any that the user has open."""
    require_double_precision()
    with lean_graphs(), pm.Model(model=None) as model:
        yield model
