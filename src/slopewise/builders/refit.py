"""The same model, fitted again to its own rows with something changed.

A refit starts from the model's record, and not from the arguments that made it. So whatever is not named stays as it
was (rows, weights, labels, the event, levels, knots, the penalty, the kind of error), in another library's fit too.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import equations
from slopewise.builders.fit import check_size
from slopewise.builders.imputations import fit_imputations, pooled_model
from slopewise.builders.notes import fit_notes
from slopewise.builders.reading import roles_for
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.data.sample import Sample, read_sample, thinned
from slopewise.design.compiler import Compiler, declared_factor, refuse_unknown_functions
from slopewise.design.design import Design
from slopewise.design.formula import Formula, is_factor_call
from slopewise.design.syntax import Name
from slopewise.design.terms import Component, refusing_undefined
from slopewise.errors import SlopewiseError, require_choice
from slopewise.families import FAMILIES
from slopewise.families.binary import Logit
from slopewise.families.equations import Intercept
from slopewise.fitting.fit import Estimator
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import covariance, model_based, suitable_covariance
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.inference.vcov import CR1, Default, ModelBased, NoErrors, Sandwich, Vcov, parse_vcov
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sampling.covariance import Covariance

Product = tuple[Component, ...]


def quoted(name: str) -> str:
    """A column's name as a formula needs it."""
    return name if name.isidentifier() else f"`{name}`"


def absorbed_names(model: Model) -> list[list[str]]:
    """For each absorbed factor, the columns whose combinations are its groups."""
    if not (predictor := model.fits[0].predictor).absorbed:
        return []
    from slopewise.builders import absorbing  # only then, for the sake of a cold start

    return absorbing.names_of(predictor)


def own_errors(model: Model, job: str = "a refit") -> Vcov:
    """The kind of error that the model was fitted with; `Default` if that was left to the data."""
    if (own := model.fits[0].covariance) is None:
        return NoErrors()
    sampling = own.sampling.require(job, "Fit the model with sw.fit, and name its errors with vcov=")
    if own.is_default:
        return Default()
    if own.correction is not None or sampling.columns:
        return Sandwich(sampling, own.correction or CR1)
    if not own.is_model_based:
        raise SlopewiseError(f"The model's covariance was supplied, so {job} cannot repeat it. Name a kind with vcov=.")
    return ModelBased()


def _covariance(model: Model, errors: Vcov, original: Covariance | None) -> Covariance | None:
    if isinstance(errors, Default):
        return suitable_covariance(model)
    if isinstance(errors, ModelBased) and original is not None and original.dispersion not in (None, 1):
        fit, sample = model.fitted("A refit")
        if fit.has_leverages:  # as another library's fit estimated it
            dispersion = fit.dispersion(sample)
            return dataclasses.replace(model_based(model, dispersion), dispersion=dispersion)
    return covariance(model, errors)


def _with_rows(sample: Sample, keep: Array) -> Sample:
    rows = in_memory(sample.rows, "A refit without some rows", "Filter the data instead")
    chosen = np.flatnonzero(keep)
    rows = MemoryRows(rows.block.take(chosen), rows.source, rows.positions[chosen])
    nobs = round(rows.block.counts().sum())
    glimpse = thinned(rows, len(next(iter(sample.glimpse.values())))).block.columns
    return dataclasses.replace(sample, rows=rows, compact=sample.observations(rows), nobs=nobs, glimpse=glimpse)


def _with_variables(sample: Sample, formula: Formula) -> Sample:
    """With those of the formula that it lacks. Rows in which they are missing are dropped, and the notes say so."""
    calls = [atom for atom in formula.atoms if is_factor_call(atom)]
    factors = [declared_factor(call)[0] for call in calls]
    if numbers := [name for name in factors if name in sample.variables and not sample.variables[name].is_discrete]:
        raise SlopewiseError(f"{numbers[0]} is a number in the model, not a factor. Fit it with C({numbers[0]}).")
    if not (new := [name for name in formula.variables if name not in sample.variables]):
        return sample
    own, more = sample.roles, roles_for(sample.rows.source, new, factors)
    roles = dataclasses.replace(own, numbers=own.numbers + more.numbers, factors=own.factors + more.factors)
    read = read_sample(
        sample.rows.source, roles, [*sample.variables, *factors], lambda found: sample.variables.get(found.name, found)
    )
    assert sample.outcome is not None
    wider = dataclasses.replace(
        sample,
        rows=read.rows,
        variables=read.variables,
        roles=roles,
        nobs=read.nobs,
        notes=read.notes,
        glimpse=read.glimpse,
        incomplete=read.incomplete,
    ).with_outcome(sample.outcome)
    if isinstance(wider.rows, MemoryRows) and isinstance(sample.rows, MemoryRows):
        was_used = np.isin(wider.rows.positions, sample.rows.positions)
        if not was_used.all():
            return _with_rows(wider, was_used)
    return wider


def _compiled(formula: Formula, sample: Sample, design: Design) -> list[Product]:
    """A part that the design has already is that same part, so that products are coded against it."""
    compiler = Compiler(sample.variables, sample.rows)
    known = {part.label: part for product in design.products for part in product}
    parts = {}
    for atom in formula.atoms:
        part = compiler.whole(atom.text) if isinstance(atom, Name) else compiler.component(atom)
        parts[atom] = known.setdefault(part.label, part)
    return [tuple(dict.fromkeys(parts[atom] for atom in term)) for term in formula.terms if term]


def _is_within(product: Product, variables: Collection[str]) -> bool:
    return all(part.variables <= set(variables) for part in product)


def _changed(
    design: Design,
    sample: Sample,
    only: Collection[str] | None,
    added: Sequence[Product],
    *,
    had_effects: bool,
    has_effects: bool,
) -> Design:
    """Absorbed effects take the place of the intercept, and factors are coded as beside one."""
    if only is None and not added:
        return design
    kept = [own for own in design.products if only is None or _is_within(own, only)]
    if had_effects or design.names[:1] == ("Intercept",) or (only is not None and design.spans_intercept):
        kept.insert(0, ())
    products = list({frozenset(product): product for product in [*kept, *added]}.values())
    used = [name for product in products for part in product for name in sorted(part.variables)]
    predictors = dict.fromkeys([*(name for name in design.predictors if only is None or name in only), *used])
    names = [*predictors, *(name for offset in design.offsets for name in offset.variables)]
    variables = {name: sample.variables[name] for name in names}
    changed = Design.of_products(variables, list(predictors), products, design.offsets)
    return changed.without_intercept() if has_effects else changed


def _crude(own: Specification, only: Collection[str], sample: Sample) -> tuple[Specification, list[Product]]:
    """The equations that a model of these variables alone can have, and the terms that they are all to get.

    It must reproduce the raw means, even if the variables were in only one equation, or only in products with others.
    """
    shared = [design for each, design in zip(own.equations, own.designs, strict=True) if each.argument != "nonparallel"]
    terms = [product for design in shared for product in design.products if product and _is_within(product, only)]
    present = {name for product in terms for part in product for name in part.variables}
    absent = [name for name in only if name in own.explanatory and name not in present]
    terms += [(Compiler(sample.variables).whole(name),) for name in sorted(absent)]
    if any(each.intercept is Intercept.UNIT for each in own.equations):  # alone, a factor's scale is not identified
        own = Specification.of(FAMILIES[own.family.name](own.family.levels), own.designs[0])
    return own, terms


def _in_family(own: Specification, name: str | None, nonparallel: Collection[str], is_event: bool) -> Specification:
    designs = {each.argument: design for each, design in zip(own.equations, own.designs, strict=True) if each.argument}
    main, family = designs.pop("formula"), own.family
    if name is not None:
        family = FAMILIES[require_choice("family", name, FAMILIES)](family.levels)
        takes_event = is_event and family.outcome_kind in ("binary", "number") and family.admits(0, 1)
        if family.outcome_kind != own.family.outcome_kind and not takes_event:
            raise SlopewiseError(f"A {name} model has another kind of outcome than this one. Use sw.fit.")
        family = equations.with_options(family, designs.keys() - {"zero"})
    if nonparallel:
        family = equations.with_options(family, ["nonparallel"])
        main, designs["nonparallel"] = main.split(nonparallel)
    if "zero" not in designs and any(each.argument == "zero" for each in family.equations):
        designs["zero"] = Design.of_products(main.variables, main.predictors, main.products)
    return Specification.of(family, main, **designs)


def _formula(model: Model, design: Design, absorbed: Sequence[Sequence[str]], random: Sequence[str]) -> str:
    terms = [":".join(part.label for part in product) for product in design.products if product]
    terms += [*(offset.label for offset in design.offsets), *random]
    effects = " + ".join("^".join(map(quoted, names)) for names in absorbed)
    formula = f"{model.formula.partition('~')[0].strip()} ~ {' + '.join(terms) or '1'}"
    return f"{formula} | {effects}" if effects else formula


def refit(
    model: Model,
    *,
    only: Collection[str] | None = None,
    add: str | None = None,
    products: Sequence[Product] = (),
    family: str | None = None,
    nonparallel: Collection[str] = (),
    keep: Array | None = None,
    vcov: Any = None,
) -> Model:
    """The model with these changes, and no others.

    Args:
        only: Keep just the terms in these variables, and the offsets. `only=["smoker"]` gives the crude model,
            which has no fixed effects, but keeps random intercepts.
        add: More terms, such as `"smoker * sex"`, for the main equation and any other that has the same terms. A new
            column may be among them; rows that lack it are dropped.
        products: More terms, already compiled.
        family: Another family for the same kind of outcome.
        nonparallel: The variables of an ordered model that are to have a coefficient for each cut.
        keep: (rows,) truth values: which of the estimation rows to use.
        vcov: Another kind of error. By default the model's own kind, worked out afresh.
    """
    if keep is not None:
        model.require_single("A refit without some rows")
    likelihood, sample = FittedLikelihood.of(model.fits[0], "A refit"), model.sample
    assert sample is not None
    fit, absorbed = likelihood.fit, absorbed_names(model) if only is None else []
    own, errors = likelihood.asked, own_errors(model) if vcov is None else parse_vcov(vcov)
    main, added = own.designs[0], list(products)
    if only is None and add is None and not added and family is None and not nonparallel and keep is None:
        fits = [dataclasses.replace(one, covariance=_covariance(one, errors, one.covariance)) for one in model.fits]
        return dataclasses.replace(pooled_model(fits, sample), notes=model.notes) if model.imputations else fits[0]
    if only is not None:  # with the columns that were made from them
        only = own.links.moved_by(only)
        own, added = _crude(own, only, sample)
    if keep is not None:
        sample = _with_rows(sample, keep)
    if add is not None:
        formula = Formula.parse(f"`\0` ~ {add}")
        refuse_unknown_functions(formula.atoms)
        sample = _with_variables(sample, formula)
        added += _compiled(formula, sample, main)
    designs = [
        _changed(
            design,
            sample,
            only,
            added if each.argument and (only is not None or design.names == main.names) else (),
            had_effects=bool(model.predictor.absorbed),
            has_effects=bool(absorbed),
        )
        for each, design in zip(own.equations, own.designs, strict=True)
    ]
    is_event = model.outcome.event is not None and TRIALS not in sample.roles.weights
    specification = _in_family(dataclasses.replace(own, designs=tuple(designs)), family, nonparallel, is_event)
    if fit.is_firth and not isinstance(specification.family, Logit):
        raise SlopewiseError("Firth's penalty is for the logit alone, so this model has no other family.")
    slopes = [name for name in model.predictor.slopes if only is None or name in only]
    check_size(specification, sample.nobs // sample.copies)
    specification = equations.with_links(specification, sample, own.links.were_sought, slopes)

    def fit_one(sample: Sample, near: Model | None = None) -> Model:
        with refusing_undefined(sample.rows):
            found: Estimator
            random: list[str] = []
            if model.predictor.groupings:
                from slopewise.builders import mixing

                found = mixing.refit(model, specification, sample, only)
                random = [term.text for term in found.regression.terms]
                notes = mixing.notes(found, model.outcome, sample)
            elif absorbed:
                from slopewise.builders import absorbing

                absorbing.check_family(specification.family, "Write them as terms, with C().")
                is_corrected = likelihood.is_corrected or model.family.link is None
                found = absorbing.fit(specification, absorbed, sample, bias_correction=is_corrected)
                notes = absorbing.notes(found, model.outcome, sample, ())
            else:
                start = near.fitted("A refit")[0] if near else None
                found = MaximumLikelihood.of(specification, sample.compact, is_firth=fit.is_firth, near=start)
                notes = fit_notes(found, model.outcome, sample)
        changed = dataclasses.replace(
            model,
            formula=model.formula if designs[0] is main else _formula(model, designs[0], absorbed, random),
            predictor=found.predictor,
            sample=sample,
            fit=found,
            covariance=None,
            notes=notes,
            foreign=None,
            recipe="",
            saved=None,
            imputations=(),
        )
        return dataclasses.replace(changed, covariance=_covariance(changed, errors, model.covariance))

    if not model.imputations:
        return fit_one(sample)
    rows = [in_memory(each.estimated("A refit")[1].rows, "A refit", "Load the data") for each in model.imputations]
    return fit_imputations(fit_one, sample, [own.source for own in rows])
