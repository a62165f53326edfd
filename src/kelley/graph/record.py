"""What a fit knows about its own model, as versioned JSON among its constant data.

Bytes survive `pm.sample` and netCDF, where strings and attributes do not.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

RECORD = "kelley_record"
FORMAT_VERSION = 2
UNIT_OF_ROW = "unit_of_row"
"""For each row of the frame, its place in the observed variable, or -1 if it has none."""


def encode_record(fields: Mapping[str, Any]) -> np.ndarray:
    text = json.dumps({"format": FORMAT_VERSION, **fields}, allow_nan=False)
    return np.frombuffer(text.encode(), np.uint8).copy()


def decode_record(array: np.ndarray) -> dict[str, Any]:
    try:
        record = json.loads(np.asarray(array).astype(np.uint8).tobytes())
        version = int(record["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"`{RECORD}` is damaged, so this fit cannot be read. Refit.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This fit has format version {version}, and this kelley reads up to version "
            f"{FORMAT_VERSION}. Upgrade kelley to open it."
        )
    absent: dict[str, Any] = {"group_effects": {}, "between": {}}
    absent |= dict.fromkeys(["latent_outcome", "blanks", "unit"])
    return absent | (_from_format_1(record) if version == 1 else record)


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    if "recipe" in record:
        record["recipes"] = {"design": record.pop("recipe")}
    return {"trust": [], "shadowed": [], "flexible": None, "family_state": {}} | record


def model_record(model: Any) -> dict[str, Any] | None:
    """The record of a PyMC model, or None if no builder made it."""
    return decode_record(model[RECORD].get_value()) if RECORD in model.named_vars else None
