"""The random terms of a model: their groups, their columns z, and the designs that follow from those.

A row's variance z'Σz is linear in the entries of Σ, and its z'u in the groups' effects. So each is one more equation,
and scenarios, slopes and Jacobians pass through them as through any other.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Shares
from slopewise.data.codes import places_among
from slopewise.data.variables import Variable
from slopewise.design.design import ABSENT, PADDING, Coding, ColumnGroup, Design, full_rank
from slopewise.design.expressions import Expression, Scope
from slopewise.design.terms import Categorical, Numeric, Term
from slopewise.errors import SlopewiseError
from slopewise.sources.table import level_text


@dataclass(frozen=True, eq=False)
class Groups:
    """The values of a column, or the combinations of several, that the fit saw. The next code is for any others."""

    variables: tuple[Variable, ...]
    values: tuple[Array | None, ...]  # of each variable that is a number: those that occur, ascending
    cells: Array | None = None  # (groups,): the combinations that occur, ascending; None if all of one column's do

    @classmethod
    def of(cls, variables: Sequence[Variable], scope: Scope) -> "Groups":
        values = tuple(None if own.kind == "factor" else np.unique(scope[own.name]) for own in variables)
        found = cls(tuple(variables), values)
        if math.prod(found.radices) >= 2**62:
            raise SlopewiseError(f"{found.name} has too many combinations to number. Make one column of them.")
        if len(variables) == 1 and np.bincount(found.codes(scope), minlength=found.count).all():
            return found
        return cls(found.variables, values, np.unique(found.codes(scope)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @property
    def name(self) -> str:
        return ":".join(self.names)

    @property
    def radices(self) -> list[int]:
        """For each variable, how many codes it has, with one to spare for what is new."""
        pairs = zip(self.variables, self.values, strict=True)
        return [len(variable.levels if values is None else values) + 1 for variable, values in pairs]

    @property
    def count(self) -> int:
        return self.radices[0] - 1 if self.cells is None else len(self.cells)

    def codes(self, scope: Scope) -> Array:
        """(..., rows|1), as the columns of `scope` are."""
        cells = np.zeros((), dtype=np.int64)
        for variable, values, size in zip(self.variables, self.values, self.radices, strict=True):
            if isinstance(column := scope[variable.name], Shares):
                raise SlopewiseError(
                    f"newdata='atmeans' is in no one group of {self.name}, so random='fitted' does not apply. Drop one."
                )
            cells = cells * size + (column.astype(np.int64) if values is None else places_among(values, column))
        return cells if self.cells is None else places_among(self.cells, cells)

    def levels(self) -> list[list[object]]:
        """For each variable, its value in each group."""
        cells = np.arange(self.count) if self.cells is None else self.cells
        found = zip(self.variables, self.values, np.unravel_index(cells, self.radices), strict=True)
        return [own.decode(codes if values is None else values[codes]).to_list() for own, values, codes in found]

    def labels(self) -> list[str]:
        return [":".join(map(level_text, own)) for own in zip(*self.levels(), strict=True)]


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """One term of a formula, such as (1 + x | g). Its parameters are entries of L, where Σ = L L'."""

    groups: Groups
    design: Design  # z
    is_correlated: bool = True

    @property
    def text(self) -> str:
        """As a formula has it."""
        terms = [":".join(part.label for part in product) or "1" for product in self.design.products]
        written = " + ".join(terms if "1" in terms else ["0", *terms])
        return f"({written} {'|' if self.is_correlated else '||'} {self.groups.name})"

    @property
    def blocks(self) -> list[slice]:
        """The runs of its columns whose effects may be correlated."""
        width = self.design.width
        return [slice(0, width)] if self.is_correlated else [slice(column, column + 1) for column in range(width)]

    @functools.cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and the column in L of each parameter."""
        width = self.design.width
        rows, columns = np.tril_indices(width) if self.is_correlated else np.diag_indices(width)
        return rows, columns

    @property
    def size(self) -> int:
        return len(self.entries[0])

    def root(self, parameters: Array) -> Array:
        """Its (parameters, ...) to L, (columns, columns, ...)."""
        root = np.zeros((self.design.width, self.design.width, *parameters.shape[1:]))
        root[self.entries] = parameters
        return root

    def covariance(self, parameters: Array) -> Array:
        """Likewise to Σ."""
        root = self.root(parameters)
        return np.einsum("ik...,jk...->ij...", root, root)

    def covariance_derivatives(self, parameters: Array) -> Array:
        """(columns, columns, parameters)."""
        half = np.einsum("ikp,jk->ijp", self.root(np.eye(self.size)), self.root(parameters))
        return half + half.swapaxes(0, 1)

    def moved(self, parameters: Array, changes: Array) -> Array:
        """(parameters, draws): after `changes` of that shape, less the part of them that only turns L.

        A turn leaves Σ as it is to first order. Where the first effect hardly varies, most of L's error is a turn, and
        a long step along its tangent would inflate Σ.
        """
        root, change = self.root(parameters), np.moveaxis(self.root(changes), -1, 0)
        sd = np.linalg.norm(root, axis=1, keepdims=True) + 1e-300
        scale = sd + (change * root / sd).sum(axis=2, keepdims=True).std(axis=0)  # so that units do not matter
        root, change = root / scale, change / scale
        values, axes = np.linalg.eigh(root.T @ root)
        half = axes.T @ change.mT @ root @ axes
        turn = axes @ ((half - half.mT) / (values[:, None] + values + 1e-12)) @ axes.T
        triangles = np.linalg.qr(((root + change + root @ turn) * scale).mT).R.mT
        return np.moveaxis(triangles, 0, -1)[self.entries]


@dataclass(frozen=True, eq=False)
class _IsNew(Expression):
    """1 in the rows of a group that the fit did not see."""

    groups: Groups

    def value(self, scope: Scope) -> Array:
        return (self.groups.codes(scope) == self.groups.count) * 1.0

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(self.groups.names)


def _variables(terms: Sequence[RandomEffects], *, with_groups: bool) -> dict[str, Variable]:
    found = {name: variable for term in terms for name, variable in term.design.variables.items()}
    return found | {own.name: own for term in terms if with_groups for own in term.groups.variables}


def variance_design(terms: Sequence[RandomEffects], *, of_new_groups: bool) -> tuple[Design, Array]:
    """The products of the columns z; and (its columns, entries), from each term's Σ, raveled, to their coefficients."""
    sources: dict[Coding, list[Array]] = {}  # for each block of products, the entries of Σ that its columns multiply
    start = 0
    for term in terms:
        width, codings = term.design.width, full_rank(term.design.products)
        entries = start + np.arange(width * width).reshape(width, width)
        start += width * width
        only_new: Coding = ((Numeric(term.groups.name, _IsNew(term.groups)), None),) if of_new_groups else ()
        for a, b in itertools.product(range(len(codings)), repeat=2):
            first, second = sorted((a, b))  # Σ is symmetric, so both orders share their columns
            own = entries[np.ix_(term.design.groups[a].columns, term.design.groups[b].columns)]
            coding = (*only_new, *codings[first], *codings[second])
            sources.setdefault(coding, []).append(own.ravel(order="F" if a <= b else "C"))
    design = Design.assemble(_variables(terms, with_groups=of_new_groups), (), list(sources))
    sums = np.zeros((design.width, start))
    for group, each in zip(design.groups, sources.values(), strict=True):
        for places in each:
            sums[group.columns, places] += 1
    return design, sums


@dataclass(frozen=True)
class _Grouped(Categorical):
    groups: Groups = field(kw_only=True)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.groups.names)

    def codes(self, scope: Scope) -> Array:
        return self.groups.codes(scope)


class _CodedDesign(Design):
    """No column is spelt out, so that a row's few entries can be read off."""

    dense_terms = ()


def effects_design(terms: Sequence[RandomEffects]) -> Design:
    """Z. Its coefficients are the effects: by term, then by column, and then by group."""
    total, start = sum(term.groups.count * term.design.width for term in terms), 0
    found, spans = [], []
    for term in terms:
        count, width = term.groups.count, term.design.width
        factor = _Grouped(term.groups.name, ("",) * (count + 1), groups=term.groups)
        for own, span in zip(term.design.terms, term.design.groups, strict=True):
            slots = np.add.outer(np.arange(count + 1), start + own.slots * count)
            slots[-1] = slots[:, own.slots >= width] = ABSENT % (total + PADDING)
            found.append(Term((factor, *own.factors), own.numerics, slots))
            columns = range(start + span.columns.start * count, start + span.columns.stop * count)
            spans.append(ColumnGroup(f"{span.label}|{term.groups.name}", columns, (), None))
        start += count * width
    return _CodedDesign(_variables(terms, with_groups=True), (), tuple(found), ("",) * total, tuple(spans), (), ())
