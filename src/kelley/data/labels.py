"""Write a pandas index as strict JSON and read it back, without pickle."""

import datetime as dt
import math
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

_WRITTEN_AS_TEXT = {"date": dt.date, "time": dt.time, "decimal": Decimal, "uuid": uuid.UUID}


def encode_index(index: pd.Index) -> dict[str, Any]:
    """Return a dict that `json.dumps` accepts and `decode_index` turns back into ``index``."""
    return {"name": encode_label(index.name), **_encode_values(index)}


def decode_index(encoded: dict[str, Any]) -> pd.Index:
    """Return the index that `encode_index` wrote."""
    index = _decode_values(encoded)
    if not isinstance(index, pd.MultiIndex):
        index.name = decode_label(encoded["name"])
    return index


def _encode_values(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"kind": "range", "range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        return {
            "kind": "multi",
            "levels": [encode_index(level) for level in index.levels],
            "codes": [codes.tolist() for codes in index.codes],
        }
    if isinstance(index, pd.CategoricalIndex):
        return {
            "kind": "categorical",
            "categories": encode_index(index.categories),
            "codes": index.codes.tolist(),
            "ordered": bool(index.ordered),
        }
    if isinstance(index, pd.IntervalIndex):
        sides = [encode_index(index.left), encode_index(index.right)]
        return {"kind": "interval", "sides": sides, "closed": index.closed}
    if isinstance(index, pd.PeriodIndex):
        return {"kind": "period", "dtype": str(index.dtype), "ticks": index.asi8.tolist()}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return {
            "kind": "datetime" if isinstance(index, pd.DatetimeIndex) else "timedelta",
            "unit": index.unit,
            "zone": _encode_zone(getattr(index, "tz", None)),
            "freq": index.freqstr,
            "ticks": index.asi8.tolist(),
        }
    values = index.tolist()
    plain = index.dtype.kind in "iub" or isinstance(index.dtype, pd.StringDtype)
    if not plain or index.hasnans:
        values = [encode_label(value) for value in values]
    return {"kind": "values", "dtype": _dtype_name(index.dtype), "values": values}


def _decode_values(encoded: dict[str, Any]) -> pd.Index:
    match encoded["kind"]:
        case "range":
            return pd.RangeIndex(*encoded["range"])
        case "multi":
            levels = [decode_index(level) for level in encoded["levels"]]
            return pd.MultiIndex(levels, encoded["codes"], names=[level.name for level in levels])
        case "categorical":
            categories = decode_index(encoded["categories"])
            return pd.CategoricalIndex(
                pd.Categorical.from_codes(encoded["codes"], categories, encoded["ordered"])
            )
        case "interval":
            left, right = map(decode_index, encoded["sides"])
            return pd.IntervalIndex.from_arrays(left, right, closed=encoded["closed"])
        case "period":
            ticks = np.array(encoded["ticks"], dtype=np.int64)
            return pd.PeriodIndex(pd.arrays.PeriodArray(ticks, dtype=encoded["dtype"]))
        case "datetime" | "timedelta":
            return _decode_times(encoded)
        case "values":
            values = [decode_label(value) for value in encoded["values"]]
            return pd.Index(values, dtype=_dtype(encoded["dtype"]), tupleize_cols=False)
    raise ValueError(f"Unknown kind of saved index: {encoded['kind']!r}.")


def _decode_times(encoded: dict[str, Any]) -> pd.Index:
    ticks = np.array(encoded["ticks"], dtype=np.int64)
    index = pd.Index(ticks.view(f"{encoded['kind']}64[{encoded['unit']}]"))
    if encoded["zone"] is not None:
        index = index.tz_localize("UTC").tz_convert(_decode_zone(encoded["zone"]))
    try:
        return type(index)(index, freq=encoded["freq"])
    except ValueError:  # A custom calendar has no name; the labels are right without it.
        return index


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind == "U":
        return "arrow_string"  # Its own name reads back as pandas' StringDtype.
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "iufbmM":
        return "object"
    return str(dtype)


def _dtype(name: str) -> Any:
    if name == "arrow_string":
        import pyarrow

        return pd.ArrowDtype(pyarrow.string())
    return name


def _encode_zone(zone: dt.tzinfo | None) -> str | float | None:
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if "zoneinfo/" in (path := getattr(zone, "_filename", "")):
        return "dateutil/" + path.rpartition("zoneinfo/")[2]
    return (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def _decode_zone(zone: str | float | None) -> Any:
    if zone is None or isinstance(zone, str):
        return zone
    return dt.timezone(dt.timedelta(seconds=zone))


def encode_label(label: Any) -> Any:
    """Return one label as a JSON value. A label of an unknown type is kept as its text."""
    if isinstance(label, np.generic) and not isinstance(label, np.datetime64 | np.timedelta64):
        label = label.item()
    if label is None or isinstance(label, bool | int | str):
        return label
    if isinstance(label, float):
        return label if math.isfinite(label) else {"float": str(label)}
    if label is pd.NA or label is pd.NaT:
        return {"missing": str(label)}
    if isinstance(label, tuple):
        return {"tuple": [encode_label(part) for part in label]}
    if isinstance(
        label, dt.datetime | dt.timedelta | np.datetime64 | np.timedelta64 | pd.Period | pd.Interval
    ):
        return {"index": encode_index(pd.Index([label]))}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    for tag, kind in _WRITTEN_AS_TEXT.items():
        if isinstance(label, kind):
            return {tag: str(label)}
    return str(label)


def decode_label(encoded: Any) -> Any:
    """Return the label that `encode_label` wrote."""
    if not isinstance(encoded, dict):
        return encoded
    ((tag, value),) = encoded.items()
    if tag not in _DECODERS:
        raise ValueError(f"Unknown kind of saved label: {tag!r}.")
    return _DECODERS[tag](value)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "missing": lambda text: pd.NaT if text == "NaT" else pd.NA,
    "tuple": lambda parts: tuple(map(decode_label, parts)),
    "index": lambda encoded: decode_index(encoded)[0],
    "bytes": bytes.fromhex,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "decimal": Decimal,
    "uuid": uuid.UUID,
}
