"""The settings of PyTensor that a model needs."""

import pymc as pm
import pytensor


def require_double_precision() -> None:
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"PyTensor has floatX={pytensor.config.floatX}, which is too coarse for these models. "
            "Set floatX=float64 in PYTENSOR_FLAGS or .pytensorrc, and start Python again."
        )


def new_model() -> pm.Model:
    """An empty model, apart from any that the user has open."""
    require_double_precision()
    return pm.Model(model=None)
