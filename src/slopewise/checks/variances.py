"""The likelihoods of two models with random effects, by one method, so that a test can compare them."""

from slopewise.inference.mixed_units import fit_of
from slopewise.mixed.fit import Method
from slopewise.public.model import Model

_FEW_GROUPS = 30


def comparable_heights(
    small: Model, large: Model, height_of_small: float, *, has_same_means: bool
) -> tuple[list[float], list[str]]:
    """Both log likelihoods by one method, and notes. The larger model has random effects."""
    outer, inner, notes = fit_of(large)[0], fit_of(small)[0] if small.predictor.groupings else None, []
    if large.family.is_least_squares:
        if not (has_same_means and outer.is_restricted and inner and inner.is_restricted):
            if outer.is_restricted or (inner and inner.is_restricted):
                notes.append("REML cannot compare these models, so the test is of their fits by maximum likelihood.")
            outer, inner = outer.by_method(Method(reml=False)), inner and inner.by_method(Method(reml=False))
    elif inner is not None and inner.points != outer.points:
        inner = inner.by_method(Method(outer.points))
        notes.append(f"The smaller model was fitted again as the larger is, by {outer.description}.")
    if not has_same_means and (fewest := min(large.predictor.groupings.values())) < _FEW_GROUPS:
        notes.append(
            f"With only {fewest} groups, the p-value is too small for a term that varies between groups or has a "
            "random slope. sw.hypotheses(large, terms, joint=True) allows for that."
        )
    return [inner.log_likelihood if inner else height_of_small, outer.log_likelihood], notes
