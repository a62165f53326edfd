"""Which reader serves each of this family's builders."""

from typing import Any

import xarray as xr

from kelley.latent.latent_reader import LatentFit
from kelley.latent.prepost_reader import PrePostFit
from kelley.latent.repeated_reader import RepeatedFit


def _read_mese(idata: xr.DataTree, record: dict[str, Any], **passed_again: Any) -> LatentFit:
    return (RepeatedFit if record["unit"] else LatentFit)(idata, record, **passed_again)


BY_BUILDER = {"mese": _read_mese, "true_score": LatentFit, "prepost": PrePostFit}
