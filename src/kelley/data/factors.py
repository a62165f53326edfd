"""Evaluate a formula's factors on a frame, remembering what new rows will need."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from kelley.data import expressions, frames, screening
from kelley.data.frames import column_key, listing, show
from kelley.data.labels import decode_index, decode_label, encode_index, encode_label

# Numbers as spreadsheets write them: 1,5 or 1 200.50 or $30 or 12%.
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_NUMBER_LIKE = (
    f"[-+<>('\N{MINUS SIGN}]?[$€£]?[-{_SPACES}]?[.,]?[0-9]"
    f"[0-9.,'\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}]*(?:[eE][-+]?[0-9]+)? ?[%€$£]?[)]?"
)
_NUMERIC_SHARE = 0.3
_MOST_NUMBERED_LEVELS = 12


@dataclass
class Memory:
    """What the first frame settled: which columns are numeric, transform state and levels."""

    numeric: dict[str, bool] = field(default_factory=dict)
    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    levels: dict[str, pd.Index] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return the memory as strict JSON values."""
        return {
            "numeric": dict(self.numeric),
            "states": _encode_state(self.states),
            "levels": {factor: encode_index(index) for factor, index in self.levels.items()},
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Memory:
        """Return the memory that `to_json` wrote."""
        levels = {factor: decode_index(index) for factor, index in saved["levels"].items()}
        return cls(dict(saved["numeric"]), _decode_state(saved["states"]), levels)


def _encode_state(value: Any) -> Any:
    if isinstance(value, dict):
        return {"pairs": [[key, _encode_state(part)] for key, part in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": _encode_state(value.tolist())}
    if isinstance(value, list):
        return [_encode_state(part) for part in value]
    return encode_label(value)


def _decode_state(value: Any) -> Any:
    match value:
        case {"pairs": pairs}:
            return {key: _decode_state(part) for key, part in pairs}
        case {"array": cells}:
            return np.array(_decode_state(cells))
        case list():
            return [_decode_state(part) for part in value]
    return decode_label(value)


@dataclass(frozen=True)
class _Categories:
    values: Any
    contrasts: Any = None
    levels: Iterable[Any] | None = None


class FrameEvaluator(expressions.Evaluator):
    """Evaluates expressions whose names are a frame's columns or the user's ``context``."""

    def __init__(self, frame: pd.DataFrame, context: Mapping[str, Any], memory: Memory) -> None:
        super().__init__(context)
        self.frame = frame
        self.memory = memory
        self._numbers: dict[str, np.ndarray] = {}

    def is_column(self, name: str) -> bool:
        """Say whether a name can only be a column, present or misspelt."""
        if column_key(self.frame, name) in self.frame.columns:
            return True
        return not (
            name in self.values or name in expressions.CONSTANTS or name in expressions.CONTRASTS
        )

    def series(self, name: str) -> pd.Series:
        """Return a column as the user gave it."""
        return frames.column(self.frame, column_key(self.frame, name))

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as finite numbers."""
        if name not in self._numbers:
            self._numbers[name] = screening.measurements(self.frame, column_key(self.frame, name))
        return self._numbers[name]

    def lookup(self, name: str) -> Any:
        if not self.is_column(name):
            if name in expressions.CONTRASTS and name not in self.values:
                return _transform(name)()
            return super().lookup(name)
        series = self.series(name)
        if name not in self.memory.numeric:
            self.memory.numeric[name] = _is_numeric(series)
        if not self.memory.numeric[name]:
            return series
        try:
            return self.numbers(name)
        except ValueError as error:
            if series.dtype.kind == "f":
                raise
            raise ValueError(f"{error} If its values are categories, write C({name}).") from None

    def number(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and self.is_column(node.id):
            return self.numbers(node.id)
        value = super().number(node)
        return value.to_numpy(np.float64) if isinstance(value, pd.Series) else value

    def labels(self, node: ast.expr) -> Any:
        """Evaluate a node, leaving a bare column's values as they are."""
        if isinstance(node, ast.Name) and self.is_column(node.id):
            return self.series(node.id)
        return self.value(node)

    def compare(self, comparison: str, left: ast.expr, right: ast.expr) -> Any:
        if _holds_text(left) or _holds_text(right):
            read = self.labels
        elif comparison in ("equal", "not_equal"):
            read = self.value
        else:
            read = self.number
        sides = self._comparable(left, read(left), read(right))
        sides = self._comparable(right, *sides[::-1])[::-1]
        return np.asarray(getattr(np, comparison)(*sides), dtype=bool)

    def _comparable(self, node: ast.expr, own: Any, other: Any) -> tuple[Any, Any]:
        """Keep a column from silently failing to match the constants that it is compared with."""
        if not (isinstance(node, ast.Name) and self.is_column(node.id)):
            return own, other
        series, constants = self.series(node.id), other if isinstance(other, list) else [other]
        if all(isinstance(constant, float) for constant in constants) and frames.is_single(series):
            # In single precision, 0.7 is stored as a little less than 0.7.
            return own, np.float32(other).astype(np.float64)
        words = {frames.fold(word): word for word in constants if isinstance(word, str)}
        for label in series.astype(str).dropna().unique() if words else ():
            if frames.fold(label) in words and label not in constants:
                raise ValueError(
                    f"Column {show(node.id)} has {show(label)}, which differs from "
                    f"{show(words[frames.fold(label)])} only in case or outer spaces. Spell them "
                    "alike."
                )
        return own, other

    def call(self, node: ast.Call) -> Any:
        name = expressions.function_name(node)
        if callable(function := self.values.get(name)):
            return self._call_own(function, node)
        name = expressions.builtin(name) or name
        if not node.args and name not in expressions.CONTRASTS:
            raise ValueError(f"{name}() needs a column as its first argument.")
        first, *rest = node.args or [ast.Constant(None)]
        if name == "C":
            return _Categories(self.labels(first), *map(self.value, rest), **self.keywords(node))
        if name in expressions.CONTRASTS:
            return _transform(name)(*map(self.value, node.args), **self.keywords(node))
        if name == "isin":
            read = self.labels if any(map(_holds_text, rest)) else self.number
            own, listed = self._comparable(first, read(first), *map(self.value, rest))
            return pd.Series(own).isin(listed).to_numpy()
        if name == "where":
            return np.where(self.number(first), *map(self.value, rest))
        if name not in expressions.BASES | expressions.SCALINGS | expressions.SUMMARIES:
            return super().call(node)
        arguments = [self.number(first), *map(self.value, rest)]
        state = self.memory.states.setdefault(ast.dump(node), {})
        if name not in expressions.SUMMARIES:
            return TRANSFORMS[name](*arguments, **self.keywords(node), _state=state)
        # In I(x - x.mean()), new rows must get the first frame's mean and not their own.
        if "value" not in state:
            state["value"] = getattr(np, name)(*arguments, **self.keywords(node))
        return state["value"]

    def _call_own(self, function: Any, node: ast.Call) -> Any:
        def argument(part: ast.expr) -> Any:
            value = self.labels(part)
            if not (isinstance(value, pd.Series) and frames.is_temporal(value)):
                value = self.value(part)
            if isinstance(value, np.ndarray) and value.shape == (len(self.frame),):
                return pd.Series(value, self.frame.index, copy=True)
            return value

        keywords = {str(keyword.arg): argument(keyword.value) for keyword in node.keywords}
        if getattr(function, "__is_stateful_transform__", False):
            keywords["_state"] = self.memory.states.setdefault(ast.dump(node), {})
        return function(*map(argument, node.args), **keywords)

    def evaluate(self, expression: str, tree: ast.expr, *, numeric: bool = False) -> Any:
        """Evaluate a whole expression, naming it in any error."""
        try:
            with np.errstate(all="ignore"):
                return self.number(tree) if numeric else self.value(tree)
        except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError) as error:
            if isinstance(tree, ast.Name):
                raise
            raise ValueError(f"Cannot evaluate {expression!r}. {error}") from error

    def factor(self, expression: str, tree: ast.expr) -> Any:
        """Return a factor as finite numbers or as categories, ready for formulaic to encode."""
        value = self.evaluate(expression, tree)
        if isinstance(value, pd.Series | pd.Categorical | np.ndarray) and value.ndim == 1:
            series = pd.Series(value)
            if series.dtype.kind not in "fiub" and not self._makes_numbers(tree, series):
                value = _Categories(series)
        if isinstance(value, _Categories):
            return self._categorical(expression, tree, value)
        if isinstance(value, pd.DataFrame):
            value = {key: value[key].to_numpy(np.float64) for key in value}
        # Splines and polynomials come wrapped in the labels of their columns.
        elif not hasattr(value, "__formulaic_metadata__") and not isinstance(value, dict):
            value = np.asarray(value, dtype=np.float64)
            if value.ndim == 0:
                value = np.full(len(self.frame), value)
        for part in value.values() if isinstance(value, dict) else [value]:
            self.check_finite(expression, tree, np.asarray(part))
        return value

    def _makes_numbers(self, tree: ast.expr, series: pd.Series) -> bool:
        own = isinstance(tree, ast.Call) and expressions.function_name(tree) in self.values
        return own and pd.api.types.infer_dtype(series) in ("floating", "integer", "boolean")

    def check_finite(self, expression: str, tree: ast.expr, values: np.ndarray) -> None:
        """Refuse a result that does not have finite values for every row."""
        if len(values) != len(self.frame):
            raise ValueError(
                f"{expression!r} gives {len(values):,} values for {len(self.frame):,} rows. "
                "It must give one for each row."
            )
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if bad.any():
            name = next(filter(self.is_column, expressions.variables(tree)), None)
            frames.refuse_rows(
                self.frame,
                bad,
                name or expression,
                self.series(name) if name else values,
                f"{expression} is not a finite number there. Change the transform or drop the row",
            )

    def _categorical(self, expression: str, tree: ast.expr, factor: _Categories) -> Any:
        name = next(filter(self.is_column, expressions.variables(tree)), expression)
        series = pd.Series(factor.values)
        if series.dtype.kind == "f":
            self.check_finite(expression, tree, series.to_numpy(np.float64, na_value=np.nan))
        series = series.set_axis(self.frame.index)
        codes, found = frames.groups(series.to_frame(name), name)
        if isinstance(tree, ast.Name) and expression not in self.memory.levels:
            _refuse_numbers_as_levels(name, found)
        if found.dtype.kind == "f" and (found % 1 == 0).all() and abs(found).max() < 2**53:
            found = found.astype(np.int64)  # The same labels whether read as 2 or as 2.0.
        if expression not in self.memory.levels:
            if isinstance(tree, ast.Name) and len(found) == len(series) > 20:
                raise ValueError(
                    f"Column {show(name)} has a different label in every row, like an "
                    "identifier. Remove it from the formula."
                )
            declared = found if factor.levels is None else pd.Index(list(factor.levels))
            self.memory.levels[expression] = declared
        levels = self.memory.levels[expression]
        position = {level: code for code, level in enumerate(levels)}
        codes = np.array([position.get(label, -1) for label in found])[codes]
        frames.refuse_rows(
            self.frame,
            codes < 0,
            name,
            series,
            f"{expression} has no such level, only {listing(levels)}. Recode or drop the row",
        )
        return TRANSFORMS["C"](
            pd.Series(pd.Categorical.from_codes(codes, levels)), factor.contrasts
        )


def _refuse_numbers_as_levels(name: str, levels: pd.Index) -> None:
    """A value label on one code makes pandas read a whole Stata or SPSS column as categories."""
    is_number = [not isinstance(level, str) and pd.api.types.is_number(level) for level in levels]
    text = levels.astype(str).str.strip()
    many = np.count_nonzero(text.str.fullmatch(_NUMBER_LIKE)) > _MOST_NUMBERED_LEVELS
    if many or (any(is_number) and not all(is_number)):
        words = [level for level, plain in zip(levels, is_number, strict=True) if not plain]
        labelled = f" and the labels {listing(words, 3)}" if words and any(is_number) else ""
        raise ValueError(
            f"Column {show(name)} is categorical, but holds numbers{labelled}. For one slope, "
            "convert it to numbers: a Stata or SPSS file needs convert_categoricals=False. For a "
            f"term for each value, write C({name})."
        )


def _transform(name: str) -> Any:
    return attrgetter(name)(SimpleNamespace(**TRANSFORMS))


def _holds_text(node: ast.expr) -> bool:
    parts = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in parts)


def _is_numeric(series: pd.Series) -> bool:
    """Say whether a column is meant as numbers, even if some of its cells are not."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.categories.inferred_type == "boolean"
    # Dates go down the numeric path, which explains how to convert them.
    if series.dtype.kind in "fiub" or frames.is_temporal(series):
        return True
    tally = series.astype(str).value_counts(sort=False)
    text = tally.index.str.strip()
    like = np.asarray(text.str.fullmatch(_NUMBER_LIKE), dtype=bool)
    if like.mean() >= 0.5 or tally[like].sum() >= _NUMERIC_SHARE * len(series):
        return True
    return pd.api.types.infer_dtype(series) == "boolean"
