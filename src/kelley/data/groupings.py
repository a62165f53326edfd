"""The groups that a formula's `(effects | group)` terms name, as a sparse design.

All the effects form one vector: by grouping, then by term, then by level.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import formulas, frames
from kelley.data.collinearity import dependencies
from kelley.data.formulas import Context, Design
from kelley.data.frames import listing, show
from kelley.data.labels import decode_index, encode_index
from kelley.data.terms import GroupTerm, split_groups

MOST_TERMS = 12


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way of dividing the rows, and the terms whose effects differ between its levels."""

    columns: tuple[str, ...]
    labels: pd.Index
    codes: np.ndarray
    """Each row's level, or -1 where it has none."""
    terms: tuple[str, ...]
    blocks: tuple[int, ...]
    """Terms with the same number are correlated."""
    latent_factors: tuple[tuple[str, ...], ...]
    matrix: np.ndarray
    recipes: tuple[dict[str, Any], ...]
    covariates: tuple[str, ...] = ()
    """The frame's columns that its terms read."""

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def term_labels(self) -> list[str]:
        return [f"{'1' if term == 'Intercept' else term}|{self.name}" for term in self.terms]

    @property
    def level_labels(self) -> list[str]:
        is_nested = len(self.columns) > 1
        return [":".join(map(str, x)) if is_nested else str(x) for x in self.labels]

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each level's mean of a vector or of a matrix's columns, leaving out blanks."""
        table = pd.DataFrame(values).groupby(self.codes).mean().reindex(range(len(self.labels)))
        return table.to_numpy().reshape(len(self.labels), *values.shape[1:])


@dataclass(frozen=True, eq=False)
class Groups:
    """All the groupings of one predictor. False if there are none."""

    groupings: tuple[Grouping, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.groupings)

    @property
    def term_labels(self) -> list[str]:
        return [label for x in self.groupings for label in x.term_labels]

    @property
    def latent_factors(self) -> list[tuple[str, ...]]:
        return [factors for x in self.groupings for factors in x.latent_factors]

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For each grouping, where its effects are in the vector, by level and term."""
        shapes = [(len(x.terms), len(x.labels)) for x in self.groupings]
        starts = np.cumsum([0, *(terms * levels for terms, levels in shapes)])
        return [
            np.arange(start, end).reshape(shape).T
            for start, end, shape in zip(starts[:-1], starts[1:], shapes, strict=True)
        ]

    @cached_property
    def matrix(self) -> np.ndarray:
        """By row and term. As in a `Design`, a latent's column holds its error-free factors."""
        return np.hstack([x.matrix * (x.codes >= 0)[:, None] for x in self.groupings])

    @cached_property
    def index(self) -> np.ndarray:
        """The effect that each element of `matrix` multiplies."""
        return np.hstack([at[x.codes] for at, x in zip(self.places, self.groupings, strict=True)])

    @property
    def intercepts(self) -> list[GroupTerm]:
        """The groupings that hold more than single rows, each with an intercept alone."""
        repeated = (x for x in self.groupings if len(x.labels) < len(x.codes))
        return [GroupTerm("1", x.columns) for x in repeated]

    def find(self, name: Any, argument: str) -> int:
        """A grouping by its name. `school:room` is also `room:school`, or just `room`."""
        parts = sorted(str(name).replace("/", ":").split(":"))
        for is_match in (
            lambda x: x.name == str(name),
            lambda x: sorted(x.columns) == parts,
            lambda x: x.columns[-1] == str(name),
        ):
            if len(found := [at for at, x in enumerate(self.groupings) if is_match(x)]) == 1:
                return found[0]
        names = listing(x.name for x in self.groupings) or "none"
        raise ValueError(
            f"{argument} names {show(name)}, but the groupings are {names}. Name one of them, or "
            f"add `(1 | {name})` to the formula."
        )

    def to_record(self) -> list[dict[str, Any]]:
        kept = ("columns", "terms", "blocks", "latent_factors", "recipes")
        return [
            {"labels": encode_index(x.labels), **{name: getattr(x, name) for name in kept}}
            for x in self.groupings
        ]

    @classmethod
    def from_record(
        cls, saved: Sequence[Mapping[str, Any]], matrix: np.ndarray, index: np.ndarray
    ) -> Groups:
        groupings, column, start = [], 0, 0
        for own in saved:
            labels, width = decode_index(own["labels"]), len(own["terms"])
            fields = {name: tuple(own[name]) for name in ("columns", "terms", "blocks", "recipes")}
            groupings.append(
                Grouping(
                    labels=labels,
                    codes=index[:, column] - start,
                    latent_factors=tuple(map(tuple, own["latent_factors"])),
                    matrix=matrix[:, column : column + width],
                    **fields,
                )
            )
            column, start = column + width, start + width * len(labels)
        return cls(tuple(groupings))

    def rebuild(self, frame: pd.DataFrame, context: Context) -> Groups:
        """The same terms for new rows, with those rows' own levels."""
        rebuilt = []
        for grouping in self.groupings:
            for name in grouping.columns:
                if frames.nearest(name, frame.columns) is None:
                    raise ValueError(
                        f"The new rows have no column {name!r}. Add it, with a fitted label for a "
                        "known group and any other label for a new one."
                    )
            codes, labels = _levels(frame, grouping.columns, None)
            parts = [formulas.rebuild_design(x, frame, context=context) for x in grouping.recipes]
            rebuilt.append(replace(grouping, labels=labels, codes=codes, matrix=np.hstack(parts)))
        return Groups(tuple(rebuilt))


def read_right(
    right: str,
    frame: pd.DataFrame,
    *,
    latents: Collection[str] = (),
    context: Context = None,
) -> tuple[Design, Groups]:
    """A formula's right side, as the design of its ordinary terms and its groups."""
    fixed, terms = split_groups(right)
    design = formulas.build_design(fixed, frame, latents=latents, context=context)
    return design, read_groups(terms, frame, latents=latents, context=context)


def read_error_free(
    argument: str, right: Any, frame: pd.DataFrame, latents: Collection[str], context: Context
) -> tuple[Design, Groups]:
    """`read_right`, for an argument that may not name a latent."""
    if not isinstance(right, str):
        raise TypeError(f'`{argument}` must be a right side such as "group" or "1", not {right!r}.')
    design, groups = read_right(
        right.strip().removeprefix("~"), frame, latents=latents, context=context
    )
    if any(design.latent_factors) or any(groups.latent_factors):
        raise ValueError(f"`{argument}` cannot name a latent. List error-free terms only.")
    return design, groups


def read_groups(
    terms: Iterable[GroupTerm],
    frame: pd.DataFrame,
    *,
    latents: Collection[str] = (),
    context: Context = None,
    among: np.ndarray | None = None,
) -> Groups:
    """Rows that are not `among` the marked ones may have a blank group."""
    by_columns: dict[frozenset[str], list[GroupTerm]] = {}
    for term in terms:
        by_columns.setdefault(frozenset(term.columns), []).append(term)
    groupings = []
    for own in by_columns.values():
        columns = own[0].columns
        if named := [name for name in columns if name in latents]:
            raise ValueError(f"The latent {named[0]!r} cannot form groups. Put it before the bar.")
        codes, labels = _levels(frame, columns, among)
        designs, blocks = list[Design](), list[int]()
        for term in own:
            design = formulas.build_design(term.right, frame, latents=latents, context=context)
            first = len(blocks)
            blocks += [first + at * (not term.is_correlated) for at in range(len(design.terms))]
            designs.append(design)
        grouping = Grouping(
            columns,
            labels,
            codes,
            tuple(label for x in designs for label in x.terms),
            tuple(blocks),
            tuple(factors for x in designs for factors in x.latent_factors),
            np.hstack([x.matrix for x in designs]),
            tuple(x.recipe for x in designs),
            tuple(name for x in designs for name in x.columns),
        )
        _check_terms(grouping)
        groupings.append(grouping)
    return Groups(tuple(groupings))


def _levels(
    frame: pd.DataFrame, columns: Sequence[str], among: np.ndarray | None
) -> tuple[np.ndarray, pd.Index]:
    keys = [frames.column_key(frame, name) for name in columns]
    rows = np.ones(len(frame), bool)
    for key in keys if among is not None else ():
        rows &= among | ~frames.blanks(frames.column(frame, key))
    parts = [frames.groups(frame if rows.all() else frame[rows], key) for key in keys]
    codes = np.full(len(frame), -1)
    if len(parts) == 1:
        codes[rows] = parts[0][0]
        return codes, parts[0][1].rename(keys[0])
    cells, codes[rows] = np.unique([own for own, _ in parts], axis=1, return_inverse=True)
    return codes, pd.MultiIndex([labels for _, labels in parts], cells, names=keys)


def _check_terms(grouping: Grouping) -> None:
    name, labels = show(grouping.name), grouping.term_labels
    if not 0 < len(labels) <= MOST_TERMS:
        raise ValueError(
            f"{name} has {len(labels)} effects for each group, and must have from 1 to "
            f"{MOST_TERMS}. For a factor of many levels, write (1 | {grouping.name}:factor)."
        )
    for factors in dict.fromkeys(grouping.latent_factors):
        own = [at for at, x in enumerate(grouping.latent_factors) if x == factors]
        for column, others in dependencies(grouping.matrix[:, own]):
            raise ValueError(
                f"The group effects {listing(labels[own[at]] for at in (*others, column))} repeat "
                "each other. Each bracket has an intercept unless it starts with `0 +`."
            )
