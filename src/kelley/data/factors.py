"""Evaluate a formula's factors on a frame, remembering what new rows will need."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from kelley.data import expressions, frames, screening
from kelley.data.expressions import ELEMENTWISE, OPERATORS, SUMMARIES, unprefixed
from kelley.data.frames import column_key, listing, show
from kelley.data.labels import decode_index, decode_label, encode_index, encode_label
from kelley.data.terms import Factor
from kelley.data.text_columns import check_groups, is_numeric, warn

_STATEFUL = {"poly", "bs", "cr", "cs", "cc", "scale", "center", "standardize"}
_CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
_CONTRASTS |= {f"contr.{k}": v for k, v in vars(TRANSFORMS["contr"]).items() if k[0] != "_"}
_FUNCTIONS = {"C", *ELEMENTWISE, *SUMMARIES, *_STATEFUL, *_CONTRASTS}


class _Categories(NamedTuple):
    values: Any
    contrasts: Any = None
    levels: Any = None


class FrameEvaluator(expressions.Evaluator):
    """Reads names as a frame's columns or the user's ``context``.

    A first frame settles which columns are numeric, the levels, and the means and knots. New rows
    take these from ``saved``, which is the first evaluator's `memory`.
    """

    def __init__(self, frame: pd.DataFrame, context: Any, saved: Any = None) -> None:
        if not isinstance(context, Mapping | None):
            raise TypeError('`context` must be a dict, such as {"name": function}.')
        super().__init__(_CONTRASTS | dict(context or {}))
        self.frame, self.context, self.is_first = frame, context or {}, saved is None
        saved = saved or {}
        self.numeric = dict(saved.get("numeric", {}))
        self.levels = {key: decode_index(x) for key, x in saved.get("levels", {}).items()}
        self.states = {_portable(key): x for key, x in (_decode(saved.get("states")) or {}).items()}

    def memory(self) -> dict[str, Any]:
        levels = {key: encode_index(index) for key, index in self.levels.items()}
        return {"numeric": self.numeric, "states": _encode(self.states), "levels": levels}

    def columns(self, tree: ast.expr) -> list[str]:
        """Return the names that can only be columns, present or misspelt."""
        names = expressions.variables(tree)
        return [x for x in names if column_key(self.frame, x) in self.frame or x not in self.values]

    def series(self, name: str) -> pd.Series:
        return frames.column(self.frame, column_key(self.frame, name))

    def _column(self, node: ast.expr) -> str | None:
        return node.id if isinstance(node, ast.Name) and self.columns(node) else None

    def labels(self, node: ast.expr) -> Any:
        """Evaluate a node, leaving a bare column's values as they are."""
        return self.series(name) if (name := self._column(node)) else self.value(node)

    def number(self, node: ast.expr) -> Any:
        if name := self._column(node):
            return screening.measurements(self.frame, column_key(self.frame, name))
        value = super().number(node)
        return value.to_numpy(np.float64) if isinstance(value, pd.Series) else value

    def value(self, node: ast.expr) -> Any:
        if not (name := self._column(node)):
            return super().value(node)
        series = self.series(name)
        if name not in self.numeric:
            self.numeric[name] = is_numeric(series)
        try:
            return self.number(node) if self.numeric[name] else series
        except ValueError as error:
            remedy = f" If its values are categories, write C({Factor(name, 'lookup')})."
            raise ValueError(f"{error}{remedy * (series.dtype.kind != 'f')}") from None

    def compare(self, relation: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        read = self.value if isinstance(relation, ast.Eq | ast.NotEq) else self.number
        sides = self._side(left, right, read), self._side(right, left, read)
        exact = {ast.Eq: np.equal, ast.NotEq: np.not_equal}.get(type(relation))
        return np.asarray((exact or OPERATORS[type(relation)])(*sides), dtype=bool)

    def _side(self, node: ast.expr, other: ast.expr, read: Any) -> Any:
        """Evaluate one side of a comparison, so that equal values cannot fail to match."""
        parts = getattr(other, "elts", [other])
        words = [x.value for x in parts if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        if words and (name := self._column(node)):
            labels = set(self.series(name).astype(str).dropna())
            for label in labels - set(words):
                if alike := [word for word in words if frames.fold(word) == frames.fold(label)]:
                    raise ValueError(
                        f"Column {show(name)} has {show(label)}, which differs from "
                        f"{show(alike[0])} only in case or outer spaces. Spell them alike."
                    )
            if self.is_first and (absent := [word for word in words if word not in labels]):
                warn(f"Column {show(name)} never has {listing(absent)}. Check the spelling.")
            return self.series(name)
        value = self.value(node) if isinstance(node, ast.Constant) else read(node)
        is_single = (name := self._column(other)) and frames.is_single(self.series(name))
        if is_single and isinstance(value, float | list):
            # In single precision, 0.7 is stored as a little less than 0.7.
            return np.asarray(value, np.float32).astype(np.float64)
        return value

    def call(self, name: str, node: ast.Call) -> Any:
        own = self.context.get(name)
        read = self._own_argument if callable(own) else self.value
        options = {str(option.arg): read(option.value) for option in node.keywords}
        if callable(own) or name in _CONTRASTS:
            if getattr(own, "__is_stateful_transform__", False):
                options["_state"] = self._state(node)
            return self.values[name](*map(read, node.args), **options)
        if not node.args:
            raise ValueError(f"{name}() needs a column as its first argument.")
        name, (first, *rest) = unprefixed(name), node.args
        if name == "C":
            return _Categories(self.labels(first), *map(read, rest), **options)
        if name == "isin" and len(rest) == 1:
            values = pd.Series(self._side(first, rest[0], self.number))
            return values.isin(self._side(rest[0], first, read)).to_numpy()
        if name not in {"where", *_STATEFUL, *SUMMARIES}:
            return super().call(name, node)
        arguments = [self.number(first), *map(read, rest)]
        if name == "where":
            return np.where(*arguments)
        if name in _STATEFUL:
            return TRANSFORMS[name](*arguments, **options, _state=self._state(node))
        # In I(x - x.mean()), new rows get the first frame's mean and not their own.
        if self.is_first:
            self._state(node)["value"] = getattr(np, name)(*arguments, **options)
        return self._state(node)["value"]

    def _state(self, node: ast.Call) -> dict[str, Any]:
        if self.is_first:
            return self.states.setdefault(ast.dump(node), {})
        if (key := _portable(ast.dump(node))) not in self.states:
            raise ValueError(
                f"The fit does not hold what {ast.unparse(node)} learnt from its data, so new "
                "rows would get another scale. Compute it as a column, and fit again."
            )
        return self.states[key]

    def _own_argument(self, node: ast.expr) -> Any:
        value = self.labels(node)
        if self._column(node) and not frames.is_temporal(value):
            value = self.value(node)
        is_column = isinstance(value, np.ndarray) and value.shape == (len(self.frame),)
        return pd.Series(value, self.frame.index) if is_column else value

    def evaluate(self, factor: Factor, *, numeric: bool = False) -> Any:
        """Return a factor as finite numbers or as categories, ready for formulaic to encode."""
        tree, text = factor.tree(), factor.expression
        try:
            with np.errstate(all="ignore"):
                value = self.number(tree) if numeric else self.value(tree)
        except (ValueError, TypeError, ArithmeticError, LookupError, AttributeError) as error:
            if isinstance(tree, ast.Name):
                raise
            raise ValueError(f"Cannot evaluate {text!r}. {error}") from error
        if isinstance(value, pd.Series | pd.Categorical | np.ndarray) and value.ndim == 1:
            cells = pd.Series(value).infer_objects()
            value = value if cells.dtype.kind in "fiub" else _Categories(cells)
        name = next(iter(self.columns(tree)), text)
        if isinstance(value, _Categories):
            return self._categorical(factor, name, value)
        if isinstance(value, pd.DataFrame):
            value = {key: value[key].to_numpy(np.float64) for key in value}
        # Splines and polynomials come wrapped in the labels of their columns.
        elif not hasattr(value, "__formulaic_metadata__") and not isinstance(value, dict):
            value = np.asarray(value, dtype=np.float64)
            value = value if value.ndim else np.full(len(self.frame), value)
        for part in value.values() if isinstance(value, dict) else [value]:
            self._check_finite(text, name, np.asarray(part))
        return value

    def _check_finite(self, text: str, name: str, values: np.ndarray) -> None:
        if len(values) != len(self.frame):
            raise ValueError(f"{text!r} must give one value for each row, not {len(values):,}.")
        if (bad := ~np.isfinite(values).reshape(len(values), -1).all(axis=1)).any():
            cells = self.series(name) if column_key(self.frame, name) in self.frame else values
            problem = f"{text} is not a finite number there. Change the transform or drop the row"
            frames.refuse_rows(self.frame, bad, name, cells, problem)

    def _categorical(self, factor: Factor, name: str, given: _Categories) -> Any:
        text, series = factor.expression, pd.Series(given.values)
        if series.dtype.kind == "f":
            self._check_finite(text, name, series.to_numpy(np.float64, na_value=np.nan))
        codes, found = frames.groups(series.set_axis(self.frame.index).to_frame(name), name)
        if self.is_first and factor.method == "lookup":
            check_groups(factor, found, codes)
        if found.dtype.kind == "f" and (found % 1 == 0).all() and abs(found).max() < 2**53:
            found = found.astype(np.int64)  # The same labels whether read as 2 or as 2.0.
        declared = found if given.levels is None else pd.Index(list(given.levels))
        levels = self.levels.setdefault(text, declared)
        position = {level: code for code, level in enumerate(levels)}
        codes = np.array([position.get(label, -1) for label in found])[codes]
        problem = f"{text} has no such level, only {listing(levels)}. Recode or drop the row"
        frames.refuse_rows(self.frame, codes < 0, name, series, problem)
        contrasts = given.contrasts() if callable(given.contrasts) else given.contrasts
        return TRANSFORMS["C"](pd.Series(pd.Categorical.from_codes(codes, levels)), contrasts)

    def check_names(self, factor: Factor) -> None:
        if both := [name for name in self.columns(factor.tree()) if name in self.context]:
            warn(f"{listing(both)} is in `context` and the data. The column is used. Rename one.")
        for name in expressions.functions(factor.tree()):
            if not (unprefixed(name) in _FUNCTIONS or callable(self.context.get(name))):
                own = name.rpartition(".")[2]
                raise ValueError(
                    f"Unknown function {name!r} in {factor.expression!r}. Call one of your own as "
                    f'{own}(column), and pass context={{"{own}": function}}.'
                )


def _portable(dump: str) -> str:
    """Remove the fields that `ast.dump` writes in some versions of Python only."""
    return re.sub(r"(, )?(ctx=Load\(\)|\w+=\[\])", "", dump)


def _encode(state: Any) -> Any:
    if isinstance(state, dict):
        return {"pairs": [[key, _encode(part)] for key, part in state.items()]}
    if isinstance(state, np.ndarray):
        return {"array": _encode(state.tolist())}
    return list(map(_encode, state)) if isinstance(state, list) else encode_label(state)


def _decode(state: Any) -> Any:
    match state:
        case {"pairs": pairs}:
            return {key: _decode(part) for key, part in pairs}
        case {"array": cells}:
            return np.array(_decode(cells))
    return list(map(_decode, state)) if isinstance(state, list) else decode_label(state)
