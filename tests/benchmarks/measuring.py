"""Clocks, fresh processes and empty compile caches."""

import logging
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from unittest import mock


def timed(function, *arguments, **options):
    """The function's result, and its cost. Peak memory is the process's, so it never falls."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    return result, {
        "wall s": time.perf_counter() - wall,
        "CPU s": time.process_time() - cpu,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def empty_cache():
    """The first fresh process inside starts cold, and warms the cache for the others."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, PYTENSOR_FLAGS=f"base_compiledir={folder}"),
    ):
        yield


def import_everything():
    """So that no clock counts an import, on either side."""
    import arviz  # noqa: F401
    import matplotlib
    import matplotlib.pyplot
    import nutpie  # noqa: F401
    import statsmodels.api  # noqa: F401

    import kelley as kl

    matplotlib.use("Agg")
    for package in (kl, kl.plot, kl.classical):
        for name in package.__all__:
            getattr(package, name)
    logging.getLogger("pymc").setLevel(logging.ERROR)
