"""A family by its name in the file, which never changes, whatever becomes of the class."""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from slopewise import limits
from slopewise.families import (
    beta,
    binary,
    gamma,
    hurdle,
    location,
    negbin,
    ordered,
    other_counts,
    other_parts,
    poisson,
    zero_inflated,
)
from slopewise.families.base import Family
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.families.glm import Glm
from slopewise.families.heteroskedastic import Heteroskedastic
from slopewise.families.linear import Linear
from slopewise.families.loglinear import LogLinear
from slopewise.families.multinomial import Multinomial
from slopewise.saved import schema
from slopewise.saved.consistency import Inconsistent, named, require, unsaveable
from slopewise.saved.variables import read_levels, write_level

_Link = Literal["logit", "probit", "cloglog", "loglog", "cauchit"]


class _Kind(NamedTuple):
    family: type[Family]
    settings: tuple[tuple[str, str, Any], ...] = ()  # each one's name in the file, its field, and its type
    parts: tuple[str, ...] = ()  # the fields that hold a family of counts


_POWER = (("power", "power", float),)
_KINDS = {
    "logit": _Kind(binary.Logit),
    "probit": _Kind(binary.Probit),
    "cloglog": _Kind(binary.Cloglog),
    "conditional_logit": _Kind(ConditionalLogit),
    "linear": _Kind(Linear),
    "log_linear": _Kind(LogLinear, (("log_of_base", "rate", schema.Positive), ("shift", "shift", float))),
    "poisson": _Kind(poisson.Poisson),
    "negbin": _Kind(negbin.NegativeBinomial),
    "gamma": _Kind(gamma.Gamma),
    "beta": _Kind(beta.Beta),
    "multinomial": _Kind(Multinomial),
    "ordered_logit": _Kind(ordered.OrderedLogit),
    "ordered_probit": _Kind(ordered.OrderedProbit),
    "zero_inflated_poisson": _Kind(zero_inflated.ZeroInflatedPoisson),
    "zero_inflated_negbin": _Kind(zero_inflated.ZeroInflatedNegativeBinomial),
    "hurdle_poisson": _Kind(hurdle.HurdlePoisson),
    "hurdle_negbin": _Kind(hurdle.HurdleNegativeBinomial),
    "hurdle_gamma": _Kind(hurdle.HurdleGamma),
    # What some of those become at a boundary.
    "uninflated_poisson": _Kind(zero_inflated._UninflatedPoisson),
    "uninflated_negbin": _Kind(zero_inflated._UninflatedNegativeBinomial),
    "hurdle_log_series": _Kind(hurdle._HurdleLogSeries),
    # Those of other libraries' fits.
    "loglog": _Kind(binary.Loglog),
    "cauchit": _Kind(binary.Cauchit),
    "glm": _Kind(
        Glm,
        (
            ("link", "link_name", _Link | Literal["log", "power", "log complement", "negbin"]),
            ("link_parameter", "link_parameter", float),
            ("variance", "variance_name", Literal["power", "binomial", "negbin"]),
            ("variance_parameter", "variance_parameter", float),
            ("unit_dispersion", "is_poisson", bool),
        ),
    ),
    "beta_with_link": _Kind(beta.OtherBeta, (("link", "link_name", _Link),)),
    "quantile": _Kind(location.Quantile, (("quantile", "quantile", Annotated[float, Meta(gt=0, lt=1)]),)),
    "robust": _Kind(location.RobustLocation),
    "geometric": _Kind(other_counts.Geometric),
    "negbin_p": _Kind(other_counts.NegativeBinomialP, _POWER),
    "generalised_poisson": _Kind(other_counts.GeneralisedPoisson, _POWER),
    "truncated": _Kind(
        other_counts.Truncated, (("cutoff", "cutoff", Annotated[int, Meta(ge=-1, le=1000)]),), ("counts",)
    ),
    "zero_inflated": _Kind(other_parts.OtherZeroInflated, (("zero_link", "zero_link", _Link),), ("counts",)),
    "censored_hurdle": _Kind(other_parts.CensoredHurdle, (), ("counts", "zeros")),
}
_NAMES = {kind.family: name for name, kind in _KINDS.items()}


def write_family(family: Family) -> schema.Family:
    base = family.base if isinstance(family, Heteroskedastic) else family
    if (name := _NAMES.get(type(base))) is None:
        raise unsaveable(f"the format has no {family.name} family", "Pickle it, or fit one of sw.fit's families")
    arguments, kind = {equation.argument for equation in family.equations}, _KINDS[name]
    options: list[Any] = [option for option in ("nonparallel", "scale") if option in arguments]
    return schema.Family(
        name,
        list(map(write_level, family.levels)),
        options,
        {key: np.asarray(getattr(base, field)).item() for key, field, _ in kind.settings},
        {field: write_family(getattr(base, field)) for field in kind.parts},
    )


def _fields(record: schema.Family, kind: _Kind) -> dict[str, Any]:
    is_whole = record.settings.keys() == {key for key, _, _ in kind.settings} and record.parts.keys() == set(kind.parts)
    require(is_whole and not any(part.parts for part in record.parts.values()), "the family's settings")
    try:
        fields = {field: msgspec.convert(record.settings[key], own, strict=False) for key, field, own in kind.settings}
    except msgspec.ValidationError:
        raise Inconsistent("the family's settings cannot be right") from None
    parts = {field: read_family(part) for field, part in record.parts.items()}
    require(all(isinstance(part, poisson.PlainCounts) for part in parts.values()), "the family's parts")
    require(fields.get("link_parameter") or fields.get("link_name") not in ("power", "negbin"), "the link")
    return fields | parts


def read_family(record: schema.Family) -> Family:
    kind, levels = named(_KINDS, record.name, "family"), read_levels(record.levels, "the outcome")
    has_levels = kind.family.outcome_kind in ("categories", "ordered")
    require(2 < len(levels) <= limits.OUTCOMES.most if has_levels else not levels, "the levels of the outcome")
    family = kind.family(levels, **_fields(record, kind))
    for option in sorted(set(record.options)):  # nonparallel comes before scale, which wraps the family
        if (wider := family.with_option(option)) is None:
            raise Inconsistent(f"a {family.name} model has no {option} equation")
        family = wider
    return family
