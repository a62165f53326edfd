import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest

import kelley as kl
from kelley.fitting import c_function, many

pytestmark = [
    pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning"),
    pytest.mark.xdist_group("ordinary"),
]
OPTIONS = {"seed": 1, "chains": 2, "draws": 200, "progressbar": False}


def country(slope, n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": rng.normal(slope * x, 0.3), "school": np.arange(n) % 20})


COUNTRIES = {"north": country(1, 200), ("south", 2): country(-1, 300), 0.5: country(2, 250)}


def builder():
    """A closure, which the standard library cannot pickle."""
    formula = "y ~ x"
    return lambda frame: (kl.mese(formula, frame), kl.Survey(frame, cluster="school"))


@cache
def in_this_process():
    return kl.fit_many(builder(), COUNTRIES, cores=1, **OPTIONS)


def assert_same_draws(fits):
    for key, idata in fits.items():
        assert idata.posterior.equals(in_this_process()[key].posterior)


def test_each_key_gets_its_own_fit_and_survey():
    fits = in_this_process()
    assert list(fits) == list(COUNTRIES)
    slopes = [idata.posterior["coef"].sel(term="x").mean() for idata in fits.values()]
    np.testing.assert_allclose(slopes, [1, -1, 2], atol=0.1)
    assert all("survey_cluster" in idata.constant_data for idata in fits.values())


def test_seeds_depend_on_the_key_and_the_seed_alone():
    inputs = {"other": COUNTRIES["north"], "north": COUNTRIES["north"]}
    with ThreadPoolExecutor(2) as threads:
        fits = kl.fit_many(builder(), inputs, executor=threads, **OPTIONS)
    assert_same_draws({"north": fits["north"]})
    assert not fits["other"].posterior.equals(fits["north"].posterior)
    reseeded = kl.fit_many(builder(), inputs, cores=1, **OPTIONS | {"seed": 2})
    assert not reseeded["north"].posterior.equals(fits["north"].posterior)


def test_local_processes_lose_nothing_to_an_error_or_a_dead_worker():
    build, parent = builder(), os.getpid()

    class AwkwardError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fragile(frame):
        assert os.getpid() != parent
        if frame is None:
            os._exit(1)
        if isinstance(frame, str):
            raise AwkwardError(frame, "more")
        if len(frame) == 300:
            warnings.warn("look here", RuntimeWarning, stacklevel=1)
        return build(frame)

    bad = {"dead": None, "typo": country(1, 50)[["x"]], "odd": "this", "lock": threading.Lock()}
    with pytest.warns((kl.FailedFitWarning, RuntimeWarning)) as caught:
        fits = kl.fit_many(fragile, bad | COUNTRIES, cores=2, **OPTIONS)
    assert list(fits) == list(COUNTRIES)
    assert_same_draws(fits)
    assert list(fits.errors) == list(bad)
    assert isinstance(fits.errors["dead"], BrokenExecutor)
    assert "this and more" in str(fits.errors["odd"])
    assert "in fragile" in fits.errors["typo"].__notes__[0]
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "Input ('south', 2): look here" in messages
    assert "Input 'typo' failed and is left out. ValueError: The data have no column" in messages
    with pytest.raises(KeyError, match="The fit of 'typo' failed"):
        fits["typo"]


def test_a_dask_cluster_gives_the_same_draws():
    distributed = pytest.importorskip("distributed")
    in_this_process()
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
        pytest.warns(kl.FailedFitWarning, match="Input 'bad' failed"),
    ):
        fits = kl.fit_many(builder(), COUNTRIES | {"bad": 3}, executor=client, **OPTIONS)
    assert list(fits) == list(COUNTRIES)
    assert_same_draws(fits)


def test_an_unguarded_script_shows_progress_and_its_workers_compile_nothing(tmp_path):
    in_this_process()
    (tmp_path / "script.py").write_text(
        "import kelley as kl, numpy as np, pandas as pd\n"
        "print('once')\n"
        "def build(n):\n"
        "    from kelley.fitting.target import Target\n"
        "    Target._compile = None\n"
        "    values = np.random.default_rng(n).normal(size=(n, 2))\n"
        "    return kl.mese('b ~ a', pd.DataFrame(values, columns=['a', 'b']))\n"
        "print(list(kl.fit_many(build, {'small': 40, 'large': 900}, cores=2)))"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["once", "['small', 'large']"], done.stderr
    assert "2/2" in done.stderr


def test_each_call_has_workers_in_the_current_folder(tmp_path, monkeypatch):
    # A bare function spares the workers importing kelley.
    def folder():
        return pickle.dumps(os.getcwd())

    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert dict(many._run_locally({1: folder}, 2)) == {1: str(tmp_path / name)}


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_an_interrupt_stops_the_workers(tmp_path):
    parent = os.getpid()

    def linger():
        (tmp_path / "worker").write_text(str(os.getpid()))
        os.kill(parent, signal.SIGINT)
        time.sleep(60)

    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(many._run_locally({1: linger}, 2))
    finally:
        signal.signal(signal.SIGINT, before)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "worker").read_text()), 0)


def test_models_of_one_shape_share_one_function():
    in_this_process()
    before = len(c_function._loaded)
    kl.fit_many(builder(), {"new": country(5, 77)}, **OPTIONS)
    assert len(c_function._loaded) == before > 0


@pytest.mark.parametrize(("cores", "count", "each"), [(8, 1, 8), (8, 3, 2), (8, 20, 1)])
def test_cores_are_shared_out(cores, count, each, monkeypatch):
    def on_threads(jobs, workers):
        assert workers * each <= cores
        with ThreadPoolExecutor(workers) as threads:
            yield from many._submit(jobs, threads)

    model = kl.mese("y ~ x", COUNTRIES["north"])
    monkeypatch.setattr(many, "_run_locally", on_threads)
    monkeypatch.setattr(many, "fit", lambda model, **options: options["cores"])
    fits = kl.fit_many(lambda _: model, dict.fromkeys(range(count)), cores=cores, progressbar=False)
    assert set(fits.values()) == {each}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"inputs": [1]}, TypeError, "must be a dict"),
        ({"inputs": {}}, ValueError, "is empty"),
        ({"build": "y ~ x"}, TypeError, "must be a function"),
        ({"build": lambda frame: frame}, TypeError, "(?s)must return a model.*input 'north'"),
        ({"build": threading.Lock().acquire, "cores": 2}, TypeError, "cannot be sent"),
        ({"draw": 5}, TypeError, "no option 'draw'"),
        ({"cores": 0}, ValueError, "`cores` must be a positive"),
        ({"executor": "dask"}, TypeError, "`executor` must be"),
        ({"survey": kl.Survey(COUNTRIES[0.5], cluster="school")}, ValueError, "Keep one"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        kl.fit_many(**{"build": builder(), "inputs": COUNTRIES, "cores": 1} | OPTIONS | arguments)
