"""An estimand's values with the kind of uncertainty that was asked for."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.rows import MemoryRows
from slopewise.engine.averages import Plan, average, outputs
from slopewise.engine.estimand import Estimand
from slopewise.engine.rowwise import RowResults
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import Scale
from slopewise.estimates.spread import Covariance, Loadings, Separate, Spread
from slopewise.inference.covariance import covariance
from slopewise.inference.replay import draw_averages, draw_rows
from slopewise.inference.resampling import Bootstrap, Drawer, Refitter, Simulation, Simulator
from slopewise.inference.unconditional import unconditional
from slopewise.model import Model
from slopewise.runtime.parallel import numerics

_KEPT_NUMBERS = 4_000_000  # a row-level result keeps its joint uncertainty up to this size


@dataclass(frozen=True, eq=False)
class Measured:
    """Flat over outputs, then groups and outcomes, or outcomes and rows."""

    numbers: Numbers
    errors: str = ""
    notes: tuple[str, ...] = ()
    compared: Array | None = None  # the low and the high prediction behind each
    groups: Array | None = None

    def with_spread(self, spread: Spread, source: Covariance) -> "Measured":
        numbers = dataclasses.replace(self.numbers, spread=spread, dof=source.dof)
        return dataclasses.replace(self, numbers=numbers, errors=source.label, notes=source.notes)

    def with_draws(self, spread: Spread, drawer: Drawer, model: Model) -> "Measured":
        numbers = dataclasses.replace(
            self.numbers, spread=spread, dof=model.covariance.dof if model.covariance else None
        )
        return dataclasses.replace(self, numbers=numbers, errors=drawer.label, notes=tuple(drawer.notes))


def drawing(vcov: Any) -> Simulation | Bootstrap | None:
    if isinstance(vcov, str):
        return Simulation() if vcov == "simulation" else Bootstrap() if vcov == "bootstrap" else None
    return vcov if isinstance(vcov, Simulation | Bootstrap) else None


def is_unconditional(vcov: Any) -> bool:
    return isinstance(vcov, str) and vcov == "unconditional"


def _drawer(model: Model, request: Simulation | Bootstrap, estimand: Estimand, averaged: bool) -> Drawer:
    if isinstance(request, Simulation):
        return Simulator(model, request)
    population = estimand.population
    return Refitter(model, request, population.rows if averaged and population.is_sample else None)


def measure_averages(model: Model, estimand: Estimand, vcov: Any, conf_level: float, scale: Scale) -> Measured:
    request = drawing(vcov)
    found = None if request or is_unconditional(vcov) else covariance(model, vcov)
    with numerics():
        plan = Plan(model, estimand)
        averages = average(plan, estimand, jacobian=bool(found or model.gaps or is_unconditional(vcov)))
        shaped, gradients = outputs(model, plan, averages)
        values, jacobian = shaped.ravel(), None if gradients is None else gradients.reshape(shaped.size, -1)
        plain = Measured(
            Numbers(values, None, None, conf_level, scale),
            compared=plan.compared(averages.values).reshape(2, -1),
            groups=averages.groups,
        )
        if request:
            drawer = _drawer(model, request, estimand, averaged=True)
            is_known = np.isfinite(values if jacobian is None else values + jacobian.sum(axis=1))
            return plain.with_draws(
                draw_averages(model, estimand, averages.groups, drawer, request.draws, is_known), drawer, model
            )
        if jacobian is not None and is_unconditional(vcov):
            found = unconditional(model, plan, estimand, averages, jacobian)
            return plain.with_spread(Loadings(found.root, found.signs), found)
        return (
            plain
            if jacobian is None or found is None
            else plain.with_spread(Loadings(jacobian @ found.root, found.signs), found)
        )


def measure_rows(
    model: Model, estimand: Estimand, vcov: Any, conf_level: float, scale: Scale, *, keep_joint: bool = False
) -> Measured:
    if is_unconditional(vcov):
        raise SlopewiseError("vcov='unconditional' is for averages. Use the avg_ form of the verb, or vcov='robust'.")
    rows, request = estimand.population.rows, drawing(vcov)
    assert isinstance(rows, MemoryRows)
    found = (model.covariance if model.gaps else None) if request else covariance(model, vcov)
    root, signs = (found.root, found.signs) if found else (None, np.ones(0))
    size = estimand.outputs * estimand.outcomes * rows.size
    room = limits.STORED_DRAWS.most if keep_joint else _KEPT_NUMBERS
    if keep_joint:
        limits.STORED_DRAWS.check(
            size * (request.draws if request else len(signs)), "The question", "Ask for fewer rows or draws."
        )
    results = RowResults(model, estimand, root, signs, size * len(signs) <= room).run(rows)
    compared = None if results.compared is None else results.compared.reshape(2, -1)
    measured = Measured(Numbers(results.values.ravel(), None, None, conf_level, scale), compared=compared)
    if found and results.loadings is not None:
        measured = measured.with_spread(Loadings(results.loadings.reshape(size, -1), signs), found)
    elif found and results.std_errors is not None:
        measured = measured.with_spread(Separate(results.std_errors.ravel()), found)
    if not request:
        return measured
    drawer = _drawer(model, request, estimand, averaged=False)
    return measured.with_draws(draw_rows(model, estimand, measured.numbers, drawer, request.draws, room), drawer, model)
