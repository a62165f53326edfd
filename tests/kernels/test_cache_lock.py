"""Writers that reach the compile cache at the same moment."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from numba.core.caching import IndexDataCacheFile

import kelley as kl
from kelley.kernels import cache_lock
from kelley.kernels.cache_lock import locked_cache_writes


class SlowIndex(IndexDataCacheFile):
    def _save_index(self, overloads):
        time.sleep(0.1)  # long enough for every other writer to read the old index
        super()._save_index(overloads)


@pytest.fixture(autouse=True)
def _numbas_own_writer(monkeypatch):
    monkeypatch.setattr(IndexDataCacheFile, "save", cache_lock._save)


def test_each_signature_keeps_its_own_code(tmp_path):
    def cache():
        return SlowIndex(str(tmp_path), "function", source_stamp=0)

    signatures = ["float64", "bool", "int64"]
    with locked_cache_writes(), ThreadPoolExecutor(len(signatures)) as pool:
        list(pool.map(lambda key: cache().save(key, f"code for {key}"), signatures))
    assert [cache().load(key) for key in signatures] == [f"code for {key}" for key in signatures]


def test_numba_is_left_as_it_was_after_a_fit():
    latent = {"skill": kl.Score("test", se=5)}
    model = kl.true_score("skill ~ 1", kl.simulate.retest(seed=1), latent=latent)
    kl.fit(model, seed=1, progressbar=False)
    assert IndexDataCacheFile.save.__module__ == "numba.core.caching"
