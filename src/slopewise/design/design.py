"""The design of a model: its terms, coded to full rank, and the names of its columns."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.variables import Variable
from slopewise.design.compiler import Compiler
from slopewise.design.formula import Formula
from slopewise.design.links.links import UNLINKED, Links
from slopewise.design.terms import Categorical, Component, Numeric, Term
from slopewise.errors import SlopewiseError

# A coefficient vector is padded with two slots: one that is always 0, for reference levels, and the offsets' 1.
PADDING = 2
ABSENT, OFFSET = -2, -1
_MOST_DENSE_CELLS = 32

Coding = tuple[tuple[Component, int | None], ...]
"""The components of a block of columns, each with the index of the column that it leaves out, if any."""


def full_rank(products: Iterable[Sequence[Component]]) -> list[Coding]:
    """Codes each product so that it adds exactly what the earlier ones do not span."""
    spanned: set[frozenset[Component]] = set()
    codings: list[Coding] = []
    for product in products:
        factors = [part for part in product if part.sums_to_one]
        numbers = frozenset(product) - set(factors)
        missing: list[dict[Component, bool]] = []  # each factor present, and whether it keeps all its columns
        for size in range(len(factors) + 1):
            for subset in itertools.combinations(factors, size):
                if numbers.union(subset) not in spanned:
                    spanned.add(numbers.union(subset))
                    _absorb(missing, dict.fromkeys(subset, False))
        for kept in missing:
            present = (part for part in product if part in numbers or part in kept)
            codings.append(tuple((part, None if kept.get(part, True) else 0) for part in present))
    return codings


def _absorb(missing: list[dict[Component, bool]], new: dict[Component, bool]) -> None:
    """A block, and the same block times a factor's contrasts, together are that block times all its dummies."""
    for index, old in enumerate(missing):
        extra = [part for part in new if part not in old]
        if len(extra) == 1 and not new[extra[0]] and old.items() <= new.items():
            del missing[index]
            _absorb(missing, new | {extra[0]: True})
            return
    missing.append(new)


@dataclass(frozen=True)
class ColumnGroup:
    """The columns of one term, for display."""

    label: str
    columns: range
    levels: tuple[str, ...]  # empty unless the term is a factor or holds one
    reference: str | None
    parts: tuple[Component, ...] = ()
    picks: tuple[tuple[int, ...], ...] = ()  # for each column, which column of each part it is the product of


def _lay_out(coding: Coding, start: int) -> tuple[Term, list[str], ColumnGroup]:
    """Columns run with the first component varying fastest."""
    parts = [part for part, _ in coding]
    every_name = [part.column_names for part in parts]
    kept = [[i for i in range(len(names)) if i != left] for names, (_, left) in zip(every_name, coding, strict=True)]
    label = ":".join(part.label for part in parts) or "Intercept"
    width = math.prod(map(len, kept))
    limits.COEFFICIENTS.check(start + width, f"With {label}, the model", "Drop products of factors, or merge levels.")
    slots = np.full([len(names) for names in every_name], ABSENT)
    slots[np.ix_(*kept)] = start + np.arange(width).reshape([len(k) for k in kept], order="F")
    picks = [pick[::-1] for pick in itertools.product(*kept[::-1])]
    names = [":".join(own[i] for own, i in zip(every_name, pick, strict=True)) or "Intercept" for pick in picks]
    factors = {axis: part for axis, part in enumerate(parts) if isinstance(part, Categorical)}
    numerics = {axis: part for axis, part in enumerate(parts) if isinstance(part, Numeric)}
    slots = slots.transpose([*factors, *numerics]).reshape([*(len(f.levels) for f in factors.values()), -1])
    is_factors = factors and all(numeric.width is None for numeric in numerics.values())
    levels = tuple(" : ".join(f.levels[pick[axis]] for axis, f in factors.items()) for pick in picks if is_factors)
    left_out = coding[0][1] if len(coding) == 1 and factors else None
    reference = None if left_out is None else factors[0].levels[left_out]
    group = ColumnGroup(label, range(start, start + width), levels, reference, tuple(parts), tuple(picks))
    return Term(tuple(factors.values()), tuple(numerics.values()), slots), names, group


@dataclass(frozen=True, eq=False)
class Design:
    variables: Mapping[str, Variable]
    predictors: tuple[str, ...]  # the variables outside offsets, in formula order
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    groups: tuple[ColumnGroup, ...]
    products: tuple[tuple[Component, ...], ...]  # as written, before coding
    offsets: tuple[Numeric, ...]

    @classmethod
    def assemble(
        cls,
        variables: Mapping[str, Variable],
        predictors: Sequence[str],
        codings: Sequence[Coding],
        offsets: Sequence[Numeric] = (),
        products: Sequence[Sequence[Component]] | None = None,
    ) -> "Design":
        terms, groups = [], []
        names: list[str] = []
        for coding in codings:
            term, new_names, group = _lay_out(coding, len(names))
            if new_names:
                terms.append(term)
                groups.append(group)
                names += new_names
        terms += [Term((), (offset,), np.array([OFFSET])) for offset in offsets]
        # Positions from 0, because bincount takes no others.
        terms = [Term(term.factors, term.numerics, term.slots % (len(names) + PADDING)) for term in terms]
        written = tuple(map(tuple, products or [[part for part, _ in coding] for coding in codings]))
        return cls(variables, tuple(predictors), tuple(terms), tuple(names), tuple(groups), written, tuple(offsets))

    @classmethod
    def of_products(
        cls,
        variables: Mapping[str, Variable],
        predictors: Sequence[str],
        products: Sequence[Sequence[Component]],
        offsets: Sequence[Numeric] = (),
    ) -> "Design":
        """With the products coded to full rank."""
        return cls.assemble(variables, predictors, full_rank(products), offsets, products)

    @classmethod
    def of(cls, formula: Formula, compiler: Compiler, *, force_intercept: bool = False) -> "Design":
        compiled = {atom: compiler.component(atom) for atom in formula.atoms}
        for part in compiled.values():
            if isinstance(part, Categorical) and len(part.levels) < 2:
                raise SlopewiseError(
                    f"{part.name} has only the level {part.levels[0]!r} in the rows used, so it has no effect to "
                    "estimate. Remove it from the formula."
                )
        terms = [(), *formula.terms] if force_intercept else formula.terms
        products = [tuple(dict.fromkeys(compiled[atom] for atom in term)) for term in terms]
        offsets = [part for call in formula.offsets if isinstance(part := compiled[call], Numeric)]
        variables = {name: compiler.variables[name] for name in formula.variables}
        return cls.of_products(variables, formula.predictors, products, offsets)

    @classmethod
    def constant(cls) -> "Design":
        return cls.assemble({}, (), [()])

    @property
    def spans_intercept(self) -> bool:
        return any(all(part.sums_to_one for part in product) for product in self.products)

    def split(self, names: Collection[str]) -> tuple["Design", "Design"]:
        """The terms that hold none of these variables; and, beside an intercept, those that hold any."""

        def held(parts: Iterable[Component]) -> set[str]:
            return {name for part in parts for name in part.variables}

        codings = full_rank(self.products)
        moved = [coding for coding in codings if not held(part for part, _ in coding).isdisjoint(names)]
        kept = [coding for coding in codings if coding not in moved]
        others = [product for product in self.products if held(product).isdisjoint(names)]
        # A cell has a coefficient of its own there only if all its margins have moved too.
        whole = [product for product in self.products if held(product) <= set(names)]
        return (
            Design.assemble(self.variables, self.predictors, kept, self.offsets, others),
            Design.assemble(self.variables, (), [(), *moved], (), whole),
        )

    def null(self) -> "Design":
        variables = {name: self.variables[name] for offset in self.offsets for name in offset.variables}
        return Design.assemble(variables, (), [()] if self.spans_intercept else [], self.offsets)

    def without_intercept(self) -> "Design":
        """For absorbed effects to take its place. It is the first product, and factors stay coded as beside it."""
        codings = full_rank(self.products)[1:]
        return Design.assemble(self.variables, self.predictors, codings, self.offsets, self.products)

    @property
    def width(self) -> int:
        return len(self.names)

    @functools.cached_property
    def is_constant(self) -> bool:
        """An intercept alone."""
        return len(self.terms) == 1 and self.names == ("Intercept",)

    @functools.cached_property
    def _terms_of(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, term in enumerate(self.terms):
            for name in term.variables:
                found.setdefault(name, []).append(index)
        return found

    def touching(self, names: Collection[str]) -> tuple[int, ...]:
        """The positions of the terms that hold any of these variables."""
        return tuple(sorted({index for name in names for index in self._terms_of.get(name, ())}))

    def derivative(self, names: Sequence[str], links: Links = UNLINKED, held: Collection[str] = ()) -> list[Term]:
        """The terms of the design's derivative in one variable, or its cross-derivative in two.

        Derived columns move too, unless they are `held`.
        """
        terms = [self.terms[index] for index in self.touching([names[0], *links.following(names[:1], held)])]
        for name in names:
            terms = [slope for term in terms for slope in links.derivatives(term, name, held)]
        return terms

    def columns_of(self, indices: Iterable[int]) -> Array:
        """The positions of those terms' columns."""
        ranges = [self.groups[index].columns for index in indices if index < len(self.groups)]
        return np.fromiter(itertools.chain(*ranges), dtype=np.intp)

    @functools.cached_property
    def dense_terms(self) -> tuple[int, ...]:
        """Terms narrow enough that spelling out their columns pays, since BLAS then does the sums."""
        narrow = (math.prod(term.slots.shape[:-1]) <= _MOST_DENSE_CELLS for term in self.terms[: len(self.groups)])
        return tuple(index for index, is_narrow in enumerate(narrow) if is_narrow)

    @functools.cached_property
    def dense_columns(self) -> Array:
        return self.columns_of(self.dense_terms)

    @functools.cached_property
    def dense_spans(self) -> dict[int, tuple[int, int]]:
        """Where each dense term starts and stops among the dense columns."""
        ends = itertools.accumulate((len(self.groups[index].columns) for index in self.dense_terms), initial=0)
        return dict(zip(self.dense_terms, itertools.pairwise(ends), strict=True))

    @functools.cached_property
    def dense_layout(self) -> list[tuple[Term, Array, Array]]:
        """For each dense term, the cell (its columns, 1) and the numeric column (its columns,) behind each column."""
        layout = []
        for term in (self.terms[index] for index in self.dense_terms):
            slots = term.slots.reshape(-1, term.slots.shape[-1])
            cells, parts = np.nonzero(slots < self.width)
            order = np.argsort(slots[cells, parts])
            layout.append((term, cells[order, None].astype(np.int8), parts[order]))
        return layout
