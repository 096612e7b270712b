"""The random terms of a mixed model, their variances, and the groups' effects."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.design.design import Design, full_rank
from slopewise.errors import SlopewiseError
from slopewise.mixed.fit import MixedFit
from slopewise.mixed.freedom import Freedom
from slopewise.mixed.predictor import MixedRegression
from slopewise.mixed.terms import Groups, RandomEffects
from slopewise.mixed.units import linked_sets
from slopewise.mixed.variance import MixedVariance, WithEffects
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance
from slopewise.saved import schema
from slopewise.saved.components import Variables
from slopewise.saved.consistency import array, cells_of, named, require
from slopewise.saved.variables import NO_GROUP_ERRORS

_FAMILIES = ("logit", "probit", "cloglog", "linear", "poisson", "negbin", "ordered_logit", "ordered_probit")
_MOST_COVARIANCES, _MOST_FOR_EACH = 100_000, 30  # among the effects: in all, or else for each effect


def write_freedom(variance: MixedVariance) -> schema.Satterthwaite:
    own = variance.freedom
    shortfall = None if own.shortfall is None else own.shortfall.tolist()
    return schema.Satterthwaite(variance.inverse_root.tolist(), own.root.tolist(), own.changes.tolist(), shortfall)


def read_freedom(record: schema.Satterthwaite, width: int) -> MixedVariance:
    size, what = len(record.root), "the degrees of freedom"
    basis = array(record.basis, [width, None], what)
    require(basis.shape[1] >= size, what)
    shortfall = None if record.shortfall is None else array(record.shortfall, [size, size], what)
    root, changes = array(record.root, [size, size], what), array(record.changes, [None, size, size], what)
    return MixedVariance(Freedom(root, changes, shortfall), basis)


def write_terms(fit: MixedFit) -> list[schema.RandomEffects]:
    predictor, found = fit.given("fitted").predictor, []
    sizes = [term.groups.count * term.design.width for term in predictor.terms]
    effects = np.split(predictor.parameters[predictor.size :], np.cumsum(sizes)[:-1])
    for term, span, own in zip(predictor.terms, predictor.spans, effects, strict=True):
        groups, cells = term.groups, term.groups.cells
        found.append(
            schema.RandomEffects(
                predictor.parameters[span].tolist(),
                own.reshape(term.design.width, -1).tolist(),
                [None if values is None else values.tolist() for values in groups.values],
                None if cells is None else np.column_stack(np.unravel_index(cells, groups.radices)).tolist(),
            )
        )
    return found


def _groups(
    term: schema.RandomTerm, record: schema.RandomEffects, known: Variables, in_terms: Collection[str]
) -> Groups:
    variables = [dataclasses.replace(named(known, name), takes_new_levels=name not in in_terms) for name in term.groups]
    require(0 < len(variables) == len(record.values) < 32, "a grouping")
    values = tuple(None if own is None else np.array(own) for own in record.values)
    for variable, own in zip(variables, values, strict=True):
        require(own is None if variable.kind == "factor" else own is not None and len(own), "a grouping")
        require(own is None or (own[1:] > own[:-1]).all(), "the order of the groups")
    groups = Groups(tuple(variables), values)
    if record.combinations is None:
        require(len(variables) == 1, "a grouping")
        return groups
    return dataclasses.replace(groups, cells=cells_of(record.combinations, groups.radices))


def _check_design(design: Design) -> None:
    """The design of the variances is built from its products."""
    is_small = design.width <= limits.RANDOM_COLUMNS.most and len(design.products) <= limits.RANDOM_COLUMNS.most
    require(is_small and max(map(len, design.products), default=0) <= limits.TERM_DEGREE.most, "a random term")
    coded = Design.assemble(design.variables, (), full_rank(design.products))
    require(not design.offsets and coded.groups == design.groups, "a random term")


def read_terms(
    mixed: schema.Mixed, fit: schema.MixedFit, fixed: Regression, designs: Sequence[Design], variables: Variables
) -> tuple[MixedRegression, MixedRegression]:
    """For the population, and for each row's own groups."""
    family = fixed.family
    require(family.name in _FAMILIES and not family.is_in_parts, "the family of a mixed model")
    require(len(fit.terms) == len(mixed.terms) and family.is_least_squares == (fit.log_sd is not None), "the variances")
    in_terms = {*fixed.variables, *(name for design in designs for name in design.variables)}
    terms, parameters, effects = [], [fixed.parameters, np.array([] if fit.log_sd is None else [fit.log_sd])], []
    for written, own, design in zip(mixed.terms, fit.terms, designs, strict=True):
        _check_design(design)
        terms.append(term := RandomEffects(_groups(written, own, variables, in_terms), design, written.correlated))
        parameters.append(array(own.cholesky, [term.size], "the variances"))
        effects.append(array(own.effects, [design.width, term.groups.count], "the groups' effects").ravel())
    found = MixedRegression(fixed.specification, np.concatenate(parameters), fixed.estimability, terms=tuple(terms))
    return found, dataclasses.replace(found, parameters=np.concatenate([*parameters, *effects]), choice="fitted")


def _membership(fit: MixedFit) -> tuple[Array, Array]:
    """Both (effects,): the set of groups that rows connect it to; and whether its own group is a single row."""
    terms = fit.regression.terms
    sets, sizes = linked_sets([term.groups for term in terms], fit.rows.block)
    starts = np.cumsum([0, *(term.groups.count for term in terms)])
    groups = np.concatenate([np.tile(np.arange(*starts[k : k + 2]), own.design.width) for k, own in enumerate(terms)])
    return sets[groups], sizes[groups] == 1


def write_effect_errors(fit: MixedFit, covariance: Covariance) -> schema.EffectErrors | None:
    """`covariance` is the one for each row's own groups. A single row's loadings would be its predictors."""
    from scipy.sparse import csr_array, tril

    variance, (sets, is_single) = covariance.variance, _membership(fit)
    assert isinstance(variance, WithEffects)
    kept = np.flatnonzero(~is_single)
    pairs = np.sum(np.bincount(sets[kept]).astype(float) ** 2) / 2
    if not len(kept) or pairs > max(_MOST_COVARIANCES, _MOST_FOR_EACH * len(kept)):
        return None
    members = csr_array((np.ones(len(kept)), (kept, sets[kept])), (len(sets), sets.max() + 1))
    together, root = tril(members @ members.T, format="coo"), csr_array(covariance.root)
    loadings = root[fit.regression.size :, : variance.width].toarray().tolist()
    return schema.EffectErrors(
        [None if single else row for row, single in zip(loadings, is_single.tolist(), strict=True)],
        together.row.tolist(),
        together.col.tolist(),
        variance.covariances(together.row, together.col).tolist(),
    )


@dataclass(frozen=True, eq=False)
class _SavedEffects:
    """All that `WithEffects` asks of a peak."""

    covariance: Any  # a sparse (effects, effects)
    is_unknown: Array  # (effects,)

    def times_effect_covariance(self, vectors: Array) -> Array:
        return np.where(vectors[self.is_unknown].any(axis=0), np.nan, self.covariance @ vectors)

    def effect_covariance_at(self, first: Array, second: Array) -> Array:
        return np.where(self.is_unknown[first] | self.is_unknown[second], np.nan, self.covariance[first, second])

    def effect_errors(self, rng: np.random.Generator, count: int) -> Array:
        raise SlopewiseError(
            "A simulation with random='fitted' needs the rows of the fit. Load the model with its data."
        )


def read_effect_errors(record: schema.EffectErrors | None, own: Covariance, effects: int) -> Covariance:
    """For each row's own groups, from the covariance of the parameters."""
    from scipy.sparse import block_array, csr_array, eye_array, tril

    record, width = record or schema.EffectErrors([None] * effects, [], [], []), own.root.shape[1]
    require(len(record.loadings) == effects, "the groups' errors")
    is_unknown = np.array([row is None for row in record.loadings])
    known = csr_array(array([row for row in record.loadings if row is not None], [None, width], "the groups' errors"))
    loadings = eye_array(effects, format="csr")[:, np.flatnonzero(~is_unknown)] @ known
    is_whole = len(record.first) == len(record.second) == len(record.covariances)
    require(is_whole and max([*record.first, *record.second], default=0) < effects, "the groups' errors")
    places = np.array(record.first, dtype=np.intp), np.array(record.second, dtype=np.intp)
    lower = csr_array((np.array(record.covariances), places), (effects, effects))
    saved: Any = _SavedEffects(csr_array(lower + tril(lower, -1).T), is_unknown)
    return dataclasses.replace(
        own,
        root=block_array([[csr_array(own.root), None], [loadings, eye_array(effects)]], format="csr"),
        variance=WithEffects(own.variance, width, saved, np.arange(effects)),
        null_notes=(*own.null_notes, NO_GROUP_ERRORS) if is_unknown.any() else own.null_notes,
    )
