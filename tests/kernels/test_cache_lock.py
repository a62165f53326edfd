"""Writers that reach the compile cache at the same moment."""

import time
from concurrent.futures import ThreadPoolExecutor

from numba.core.caching import IndexDataCacheFile

import kelley.kernels.compiled  # noqa: F401  (as every builder does)


class SlowIndex(IndexDataCacheFile):
    def _save_index(self, overloads):
        time.sleep(0.1)  # long enough for every other writer to read the old index
        super()._save_index(overloads)


def test_each_signature_keeps_its_own_code(tmp_path):
    def cache():
        return SlowIndex(str(tmp_path), "function", source_stamp=0)

    signatures = ["float64", "bool", "int64"]
    with ThreadPoolExecutor(len(signatures)) as pool:
        list(pool.map(lambda key: cache().save(key, f"code for {key}"), signatures))
    assert [cache().load(key) for key in signatures] == [f"code for {key}" for key in signatures]
