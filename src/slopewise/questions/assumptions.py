"""The note on differences between effects that the formula imposes."""

from collections.abc import Collection, Iterator

import numpy as np

from slopewise.errors import listing
from slopewise.families.equations import Intercept
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.questions.question import Question


def _may_interact(model: FittedModel, first: str, second: str) -> bool:
    """Whether the formula lets one change the other's effect on the link scale, as a scale equation does for all."""
    specification = model.specification
    if first == second or specification.links.behind({first}) & specification.links.behind({second}):
        return True
    if second in specification.links.siblings([first]):
        return True
    pairs = zip(specification.equations, specification.designs, strict=True)
    scales = {name for equation, design in pairs if equation.intercept is Intercept.UNIT for name in design.variables}
    held = ({*term.variables, *scales} for term in model.predictor.evaluated.terms)
    return any(specification.reaches(first, names) and specification.reaches(second, names) for names in held)


def assumption_notes(model: FittedModel, question: Question, groups: Collection[str]) -> Iterator[Note]:
    """Effects that are set side by side differ by construction, unless a product term lets the data speak."""
    if model.predictor.is_black_box:  # nothing is known of its form
        return
    changed = [[change.variable for change in each.changes[0]] for each in question.contrasts if each.changes]
    if question.meaning.verb == "interactions":
        moderated = {second: [first] for first, second in changed}
    else:
        varied = [name for name, values in question.setting.at.fixed.items() if np.ptp(values)]
        alone = [own[0] for own in changed if len(own) == 1]
        moderated = {name: list(dict.fromkeys(alone)) for name in (*groups, *varied)}
    for other, own in moderated.items():
        if fixed := [name for name in own if not _may_interact(model, name, other)]:
            title, terms = model.codebook.title, " + ".join(f"{name} * {other}" for name in fixed[:3])
            yield Note(
                Topic.QUESTION,
                f"The model assumes that {title(other)} does not modify the effect of {listing(map(title, fixed))}: "
                "with no product term, any difference here is imposed by the formula, whatever its p-value. "
                f"To test it, add {terms}{' and so on' if len(fixed) > 3 else ''}.",
            )
