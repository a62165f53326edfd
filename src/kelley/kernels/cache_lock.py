"""One writer at a time in Numba's disk cache.

Numba reads an index to pick a free file name. Two processes that do so at once pick the same name,
and the index then leads one signature to another's code. Every later model that uses that function
fails to compile, until the cache is deleted. Parallel fits on a cold cache invite exactly this.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from pytensor.compile.compilelock import lock_ctx
from pytensor.link.numba.cache import NUMBA_CACHE_PATH

_save = IndexDataCacheFile.save


def save_in_turn(self: IndexDataCacheFile, *arguments: Any) -> None:
    with lock_ctx(NUMBA_CACHE_PATH):
        _save(self, *arguments)


@contextmanager
def locked_cache_writes() -> Iterator[None]:
    """Numba's compiler lock keeps other threads' compiling from seeing the change."""
    with global_compiler_lock:
        before, IndexDataCacheFile.save = IndexDataCacheFile.save, save_in_turn
        try:
            yield
        finally:
            IndexDataCacheFile.save = before
