"""Fits as netCDF files."""

import os
import uuid
from pathlib import Path

import xarray as xr

from kelley.results.reader import read_fit

# These groups are mostly blanks and repeats. Draws hardly compress.
_COMPRESSED = ("observed_data", "constant_data")
_LEAST_COMPRESSED_BYTES = 4096


def save(idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a fit to a netCDF file, which holds the model's data too.

    A file that is already there is replaced only once the new one is complete.
    """
    read_fit(idata)
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r}. Create it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a folder. Add a file name, such as 'fit.nc'.")
    encoding = {
        f"/{group}": {
            name: {"zlib": True, "complevel": 1}
            for name, variable in idata[group].data_vars.items()
            if variable.nbytes >= _LEAST_COMPRESSED_BYTES and variable.dtype.kind in "fiu"
        }
        for group in _COMPRESSED
    }
    draft = path.with_name(f".{uuid.uuid4().hex}.nc")
    try:
        idata.to_netcdf(draft, engine="h5netcdf", encoding=encoding)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a fit from `save` or `to_netcdf` into memory, and close the file. No code is run."""
    path = Path(path).expanduser()
    path.open("rb").close()  # The system's own errors are the clearest for a wrong path.
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="access") as opened:
            read_fit(opened)
            return opened.load()
    except OSError as error:
        raise ValueError(
            f"{str(path)!r} is not a netCDF-4 file, or is damaged. Pass a file from `kl.save`."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot open {str(path)!r}. {error}") from error
