"""How a variable enters the linear predictor, which several shortcuts must know."""

from collections.abc import Sequence

from slopewise.design.expressions import is_step
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Intercept
from slopewise.families.links import Link
from slopewise.model import FittedModel


def curve_link(model: FittedModel, job: str) -> Link:
    if model.family.link is None:
        raise SlopewiseError(
            f"{job} belongs to the S-shaped curve of a binary or ordered model, which a {model.family.name} model "
            "does not have. Use slopes or predictions with at=."
        )
    return model.family.link


def link_equations(model: FittedModel) -> list[int]:
    """The equations that move the mean. A beta model's precision does not."""
    own = [
        index
        for index, equation in enumerate(model.specification.equations)
        if equation.argument != "scale" or equation.intercept is Intercept.UNIT
    ]
    return [*own, len(model.predictor.evaluated.equations) - 1] if model.predictor.random == "fitted" else own


def moderators(model: FittedModel, name: str, equations: Sequence[int] | None = None) -> set[str] | None:
    """The variables on which the link-scale slope of a number depends; None if it does not enter linearly."""
    specification, others = model.predictor.evaluated, set[str]()
    for index in link_equations(model) if equations is None else equations:
        design = specification.designs[index]
        others.update(other for term in specification.derivative([name])[index] for other in term.variables)
        if specification.equations[index].intercept is Intercept.UNIT:  # the scale divides every slope
            others.update(design.variables)
        others = specification.links.behind(others - {name}) | (others & {name})
        if name in others or specification.reaches(name, specification.within(is_step)):
            return None
    return others
