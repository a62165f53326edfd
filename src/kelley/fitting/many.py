"""`fit_many`: one fit for each of several inputs, side by side."""

import hashlib
import inspect
import json
import pickle
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Hashable, Mapping
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import closing, nullcontext
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import joblib
import numpy as np
import pymc as pm
import xarray as xr
from rich import progress
from rich.console import Console
from threadpoolctl import threadpool_limits

from kelley.data.frames import show
from kelley.data.labels import encode_label
from kelley.data.survey import check_survey
from kelley.fitting.fit import check_options, fit
from kelley.fitting.processes import LocalProcesses

# PyTensor's compiler and `warnings` are not safe across threads, so a process fits one at a time.
_ONE_AT_A_TIME = threading.RLock()


class FailedFitWarning(UserWarning):
    """One input of `fit_many` gave no fit."""


class Fits(dict[Any, xr.DataTree]):
    """Fits by key, in the order of the inputs. `errors` has the exception of each that failed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.errors: dict[Any, BaseException] = {}

    def __missing__(self, key: Hashable) -> NoReturn:
        if key in self.errors:
            raise KeyError(f"The fit of {show(key)} failed.") from self.errors[key]
        raise KeyError(key)


class _Outcome(NamedTuple):
    result: xr.DataTree | BaseException
    warnings: list[tuple[type[Warning], str]]


def fit_many(
    build: Callable[[Any], Any],
    inputs: Mapping[Any, Any],
    *,
    executor: Any = None,
    cores: int | None = None,
    seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **options: Any,
) -> Fits:
    """Build and fit a model for each input, on local processes or a cluster.

    Parameters
    ----------
    build
        Takes one input, and returns a model or `(model, survey)`. It may be a lambda or a closure.
    inputs
        A dict, such as each country's frame by its name.
    executor
        A `concurrent.futures` executor or a Dask `Client`, which is left running. By default, new
        local processes.
    cores
        The CPUs to use in all, by default every one; 1 fits in this process. With an `executor`,
        the CPUs for each fit, by default 1.
    seed
        Each fit's draws depend on this and its key, and not on the other inputs or the executor.
    progressbar
        Whether to show how many fits are done.
    options
        Passed to `fit`.

    Returns
    -------
    dict
        The fits by key. An input that fails is left out, with its exception in `.errors[key]`.
        If they all fail, the first exception is raised.

    Warns
    -----
    FailedFitWarning
        For each input that fails. Each fit's own warnings are repeated with its key.
    """
    _check_arguments(build, inputs, cores, options)
    entropy = int(np.random.default_rng(seed).integers(2**63))
    seeds = {key: _seed(entropy, key) for key in inputs}
    if executor is not None:
        running = _submit(
            _executor(executor), build, inputs, seeds, options | {"cores": cores or 1}
        )
    else:
        running = _run_locally(build, inputs, seeds, options, cores or joblib.cpu_count())

    outcomes = {}
    with closing(running), _progress() if progressbar else nullcontext() as bar:
        task = bar.add_task("Fitting", total=len(inputs)) if bar else None
        for key, outcome in running:
            outcomes[key] = outcome
            if bar and task is not None:
                failed = sum(isinstance(x.result, BaseException) for x in outcomes.values())
                bar.update(task, advance=1, description=f"Fitting ({failed} failed)")

    fits = Fits()
    for key in inputs:
        result, caught = outcomes[key]
        for category, message in caught:
            warnings.warn(f"Input {show(key)}: {message}", category, stacklevel=2)
        if isinstance(result, BaseException):
            result.add_note(f"Raised for the input {show(key)}.")
            fits.errors[key] = result
        else:
            fits[key] = result
    if not fits:
        raise next(iter(fits.errors.values()))
    for key, error in fits.errors.items():
        message = f"Input {show(key)} failed and is left out. {type(error).__name__}: {error}"
        warnings.warn(message, FailedFitWarning, stacklevel=2)
    return fits


def _run_locally(
    build: Callable, inputs: Mapping, seeds: Mapping, options: dict[str, Any], cores: int
) -> Generator[tuple[Hashable, _Outcome]]:
    workers = min(cores, len(inputs))
    options = options | {"cores": cores // workers}
    if workers == 1:
        yield from ((key, _run(build, inputs[key], seeds[key], options)) for key in inputs)
    else:
        with closing(LocalProcesses(workers)) as processes:
            yield from _submit(processes, build, inputs, seeds, options)


def _submit(
    executor: Executor, build: Callable, inputs: Mapping, seeds: Mapping, options: dict[str, Any]
) -> Generator[tuple[Hashable, _Outcome]]:
    """Each key with its outcome, as they finish. Only bytes travel, so any executor serves."""
    try:
        common = cloudpickle.dumps((build, options))
    except Exception as error:
        raise TypeError(
            f"`build` cannot be sent to another process: {error}. Open files and connections "
            "inside it, or pass `cores=1` and no executor."
        ) from error
    futures = {}
    try:
        for key, value in inputs.items():
            try:
                parcel = cloudpickle.dumps(value)
                futures[executor.submit(_run_packed, common, parcel, seeds[key])] = key
            except Exception as error:
                yield key, _Outcome(error, [])
        for future in as_completed(futures):
            yield futures.pop(future), _unpack(future)
    finally:
        for future in futures:
            future.cancel()


def _unpack(future: Any) -> _Outcome:
    try:
        return pickle.loads(future.result())
    except (Exception, CancelledError) as error:
        return _Outcome(error, [])


def _run_packed(common: bytes, value: bytes, seed: int) -> bytes:
    build, options = pickle.loads(common)
    result, caught = _run(build, pickle.loads(value), seed, options)
    if isinstance(result, BaseException):
        # A traceback does not survive pickling, and some exceptions do not either.
        trace = "".join(traceback.format_exception(result))
        try:
            result = pickle.loads(cloudpickle.dumps(result))
        except Exception:
            result = RuntimeError(f"{type(result).__name__}: {result}")
        result.add_note(f"In the worker:\n{trace}")
    return cloudpickle.dumps(_Outcome(result, caught))


def _run(build: Callable, value: Any, seed: int, options: dict[str, Any]) -> _Outcome:
    result: xr.DataTree | BaseException
    # One BLAS thread also makes the rounding, and so the draws, the same on every executor.
    with _ONE_AT_A_TIME, threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            model, survey = _model_and_survey(build(value), options.get("survey"))
            own: dict[str, Any] = {"survey": survey, "seed": seed, "progressbar": False}
            result = fit(model, **options | own)
        except Exception as error:
            result = error
    return _Outcome(result, list(dict.fromkeys((x.category, str(x.message)) for x in caught)))


def _model_and_survey(built: Any, common: Any) -> tuple[pm.Model, Any]:
    model, survey = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"`build` must return a model or `(model, survey)`, not {type(model).__name__}."
        )
    if survey is not None and common is not None:
        raise ValueError("`build` returned a survey, and `survey=` gives another. Keep one.")
    return model, common if survey is None else survey


def _seed(entropy: int, key: Hashable) -> int:
    # Python's own `hash` of text differs between processes.
    digest = hashlib.sha256(json.dumps([entropy, encode_label(key)]).encode()).digest()
    return int.from_bytes(digest[:16])


def _executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise TypeError(
            "`executor` must be a `concurrent.futures` executor or a Dask `Client`, not "
            f"{type(executor).__name__}."
        )
    return executor


def _progress() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )


def _check_arguments(build: Any, inputs: Any, cores: Any, options: dict[str, Any]) -> None:
    if not callable(build) or isinstance(build, pm.Model):
        raise TypeError("`build` must be a function from one input to a model.")
    if not isinstance(inputs, Mapping):
        raise TypeError(
            f"`inputs` must be a dict, not {type(inputs).__name__}. For a frame's groups, pass "
            '`dict(list(data.groupby("country")))`.'
        )
    if not inputs:
        raise ValueError("`inputs` is empty, so there is nothing to fit.")
    known = inspect.signature(fit).parameters.keys() - {"model"}
    if unknown := options.keys() - known:
        raise TypeError(f"`fit` has no option {min(unknown)!r}. It takes {sorted(known)}.")
    check_survey(options.get("survey"))
    counts = {name: options.get(name) for name in ("draws", "chains", "tune")}
    check_options(options.get("target_accept"), cores=cores, **counts)
