"""nutpie's No-U-Turn sampler on a compiled target."""

from typing import Any

import numpy as np
import nutpie
import xarray as xr
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.progress_bar import NutpieProgressBarManager

from kelley.fitting import c_function
from kelley.fitting.target import Target
from kelley.fitting.whitening import Whitening


def sample(
    target: Target,
    whitening: Whitening | None,
    *,
    draws: int,
    chains: int,
    progressbar: bool,
    single_steps: bool = False,
    **options: Any,
) -> tuple[np.ndarray, xr.Dataset]:
    """Unconstrained draws (chain, draw, parameter) and the sampler's statistics."""
    centre, root = whitening or (target.start, None)
    # Whitened starts are wider than the posterior, so that R-hat keeps its meaning.
    spread = 1.0 if root is None else 2.0
    size = target.size
    compiled = CompiledPyMCModel(
        compiled_logp_func=target.function,
        compiled_expand_func=c_function.copy_function(),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-spread, spread, size),
        user_data=target.table(centre, root),
        shape_info=(["position"], [slice(0, size)], [(size,)]),
        n_expanded=size,
        dims={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"position": (size,)},
        _coords={},
    )
    with NutpieProgressBarManager(chains=chains, draws=draws, progressbar=progressbar) as bars:
        running = nutpie.sample(
            compiled,
            draws=draws,
            chains=chains,
            save_warmup=False,
            blocking=False,
            progress_bar=False,
            progress_callback=bars.update if progressbar else None,
            **options | ({"maxdepth": 1} if single_steps else {}),
        )
        try:
            trace = running.wait()
        except RuntimeError as error:
            if "initialization points failed" not in str(error):
                raise
            raise ValueError(
                "The log-posterior or its gradient is not finite at any starting point. Check that "
                "each of `priors=` suits its parameter's range and units; `model.debug()` shows "
                "which variable fails."
            ) from None
        except BaseException:
            # After Ctrl-C nutpie would return the draws so far, which could pass for a whole fit.
            running.cancel()
            raise
    points = trace.posterior["position"].to_numpy()
    if root is not None:
        points[..., : len(root)] = points[..., : len(root)] @ root.T
    points += centre
    stats = trace.sample_stats.to_dataset()
    if single_steps:
        # No trajectory was cut short, which is what ArviZ would take this to mean.
        stats["maxdepth_reached"] = xr.zeros_like(stats["maxdepth_reached"])
    return points, stats
