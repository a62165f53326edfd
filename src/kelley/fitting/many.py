"""`fit_many`: one fit for each of several inputs, side by side."""

import hashlib
import inspect
import json
import pickle
import threading
import traceback
import uuid
import warnings
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import closing, suppress
from functools import partial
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
    warnings: Sequence[tuple[type[Warning], str]] = ()


type _Outcomes = Generator[tuple[Hashable, _Outcome]]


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
    cores = cores or (joblib.cpu_count() if executor is None else 1)
    workers = min(cores, len(inputs)) if executor is None else 1
    entropy = int(np.random.default_rng(seed).integers(2**63))
    work = partial(_run, build, options | {"cores": cores // workers})
    tasks = {key: (value, _seed(entropy, key)) for key, value in inputs.items()}
    outcomes, failed = {}, 0
    with (
        closing(_run_all(work, tasks, _executor(executor), workers)) as running,
        _progress(progressbar) as bar,
    ):
        task = bar.add_task("Fitting", total=len(inputs))
        for key, outcome in running:
            outcomes[key] = outcome
            failed += isinstance(outcome.result, BaseException)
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


def _run_all(work: Callable, tasks: dict, executor: Executor | None, workers: int) -> _Outcomes:
    """Each key with its outcome, as they finish. Only bytes travel, so any executor serves."""
    if executor is None and workers == 1:
        yield from ((key, work(*task)) for key, task in tasks.items())
        return
    try:
        common = cloudpickle.dumps(work)
    except Exception as error:
        raise TypeError(
            f"`build` cannot be sent to another process: {error}. Open files and connections "
            "inside it, or pass `cores=1` and no executor."
        ) from error
    jobs = {}
    for key, task in tasks.items():
        try:
            jobs[key] = partial(_run_packed, common, cloudpickle.dumps(task))
        except Exception as error:
            yield key, _Outcome(error)
    yield from _run_locally(jobs, workers) if executor is None else _submit(jobs, executor)


def _run_locally(jobs: dict[Hashable, partial[bytes]], workers: int) -> _Outcomes:
    """joblib's workers, unlike the standard library's, do not run the user's script again."""
    parallel = joblib.Parallel(
        workers,
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        idle_worker_timeout=10,
        # New arguments get new workers. Old ones would keep their folder and imported code.
        initializer=str,
        initargs=(uuid.uuid4(),),
    )

    def run(keys: list[Hashable]) -> _Outcomes:
        numbered = joblib.delayed(lambda at, job: (at, job()))
        for at, packed in parallel([numbered(at, jobs[key]) for at, key in enumerate(keys)]):
            del jobs[keys[at]]
            yield keys[at], _unpack(packed)

    while jobs:
        with suppress(BrokenExecutor):
            yield from run(list(jobs))
        # A worker that dies takes the others with it, so those that were running go again alone.
        for key in list(jobs)[:workers]:
            try:
                yield from run([key])
            except BrokenExecutor as error:
                del jobs[key]
                yield key, _Outcome(error)


def _submit(jobs: dict[Hashable, partial[bytes]], executor: Executor) -> _Outcomes:
    futures = {}
    try:
        for key, job in jobs.items():
            try:
                futures[executor.submit(job.func, *job.args)] = key
            except Exception as error:
                yield key, _Outcome(error)
        for future in as_completed(futures):
            try:
                outcome = _unpack(future.result())
            except Exception as error:
                outcome = _Outcome(error)
            yield futures.pop(future), outcome
    finally:
        for future in futures:
            future.cancel()


def _unpack(packed: bytes) -> _Outcome:
    try:
        return pickle.loads(packed)
    except Exception as error:
        return _Outcome(error)


def _run_packed(work: bytes, task: bytes) -> bytes:
    try:
        result, caught = pickle.loads(work)(*pickle.loads(task))
    except Exception as error:
        result, caught = error, []
    if isinstance(result, BaseException):
        # A traceback does not survive pickling, and some exceptions do not either.
        trace = "".join(traceback.format_exception(result))
        try:
            result = pickle.loads(cloudpickle.dumps(result))
        except Exception:
            result = RuntimeError(f"{type(result).__name__}: {result}")
        result.add_note(f"In the worker:\n{trace}")
    return cloudpickle.dumps(_Outcome(result, caught))


def _run(build: Callable, options: dict[str, Any], value: Any, seed: int) -> _Outcome:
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


def _executor(executor: Any) -> Executor | None:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(
            "`executor` must be a `concurrent.futures` executor or a Dask `Client`, not "
            f"{type(executor).__name__}."
        )
    return executor


def _progress(is_shown: bool) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not is_shown,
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
