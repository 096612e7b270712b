"""A small model of every kind that can be saved, and the questions that each is asked.

Run this file to write, into tests/saved/version_1, the file and the answers of any kind that has none yet. It never
replaces one: those files are what earlier releases wrote, and every later release must open them.
"""

import datetime as dt
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import support

import slopewise as sw

FOLDER = Path(__file__).parent / "saved" / "version_1"
COLUMNS = ("estimate", "std_error", "df", "conf_low", "conf_high")


@functools.cache
def table():
    data, rng = support.table_in_parts(240), np.random.default_rng(5)
    unit, wave = np.divmod(np.arange(len(data)), 20)
    data = data.assign(
        unit=unit,
        wave=wave % 4,
        rare=np.where((data.y == 0) & (wave == 0), "never", np.where((data.y == 1) & (wave == 1), "always", "some")),
        also=np.where((data.y == 1) & (wave < 3), "always", "some"),
        day=pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 90, len(data)), "D"),
        month=[dt.date(2024, 1 + own % 3, 1) for own in wave],
        flag=data.h == "u",
        steady=rng.binomial(6, 0.4, len(data)),
        n=rng.integers(3, 9, len(data)),
    )
    data = data.assign(z2=data.z**2, twice=2 * data.x, is_b=(data.g == "b") * 1, is_c=(data.g == "c") * 1)
    data = data.assign(wins=rng.binomial(data.n, 0.4), spread=np.where(unit == 0, 0, data["count"]), size=unit % 5)
    data = data.assign(first=unit == 0, capped=np.where(unit == 0, 0, data.level))
    halves = rng.permuted(np.tile([0.5, 1.5], (len(data), 4)), axis=1)
    data = data.assign(**{f"rep{k}": data.pw * halves[:, k] for k in range(8)})
    varied = data.x * (1 + np.cos(unit)) + 2 * np.sin(2 * unit) + np.sin(unit * (wave % 4)) + rng.normal(size=len(data))
    return data.assign(varied=varied, lumpy=(varied + rng.logistic(size=len(data)) > 0) * 1)


def imputations():
    rng = np.random.default_rng(6)
    return [table().assign(x=table().x + (table().wave == 0) * rng.normal(size=240)) for _ in range(3)]


def long_table():
    return pd.concat([own.assign(draw=number) for number, own in enumerate(imputations(), 1)], ignore_index=True)


STRATA = sw.Survey(weights="pw", strata="wave", psu="unit", fpc=100)
REPLICATES = sw.Survey(weights="pw", replicates="rep*", method="brr", fay=0.5)
LABELS = {"x": "Dose", "g": ("Group", {"a": "Control"}), "y": "Recovery"}
# By name: the formula, the family, and further arguments of `sw.fit`.
FITS = {name: (f"{y} ~ x + z + b", family, own) for name, (y, family, own) in support.MODELS.items()} | {
    "terms": ("y ~ x * C(g, ref='b') + I(x**2) + log(z) + I(z > 2) + I(g == 'a'):z + sqrt(abs(x) / z)", "logit", {}),
    "bases": ("amount ~ bs(x, df=4) + cr(z, df=3) + poly(pw, 2):h + scale(fw)", "linear", {}),
    "offset": ("count ~ 0 + g + x + offset(log(z))", "poisson", {"vcov": "model"}),
    "links": ("y ~ z + z2 + is_b + is_c", "logit", {}),
    "dates": ("y ~ day + C(month) + flag", "logit", {}),
    "labels": ("y ~ x + g", "logit", {"labels": LABELS, "where": "z > 1.2 and h in ['u', 'v']"}),
    "event": ("h ~ x + C(fw)", "probit", {"event": "u"}),
    "separation": ("y ~ x + rare + also", "logit", {}),
    "separated_counts": ("spread ~ x + first", "poisson", {"vcov": "model"}),
    "separated_parts": ("spread ~ x + first", "zero_inflated_negbin", {"zero": "~ 1"}),
    "separated_hurdle": ("spread ~ x + first", "hurdle_poisson", {"vcov": "model"}),
    "separated_levels": ("capped ~ x + first", "multinomial", {}),
    "separated_order": ("capped ~ x + first", "ordered_logit", {}),
    "collinear": ("y ~ x + twice + z", "logit", {}),
    "firth": ("y ~ x + rare", "logit", {"firth": True}),
    "no_overdispersion": ("steady ~ x", "negbin", {}),
    "no_excess_zeros": ("steady ~ x", "zero_inflated_negbin", {"zero": "~ 1"}),
    "frequencies": ("y ~ x + g", "logit", {"freq_weights": "fw"}),
    "trials": ("wins ~ x", "logit", {"trials": "n"}),
    "sample_weights": ("y ~ x + g", "logit", {"sample_weights": "pw"}),
    "no_errors": ("y ~ x", "logit", {"vcov": False}),
    "supplied": ("y ~ x", "logit", {"vcov": [[0.02, 0.03], [0.03, 0.02]]}),
    "hc3": ("amount ~ x + g", "linear", {"vcov": "HC3"}),
    "cr1": ("y ~ x + g", "logit", {"vcov": "CR1~firm+year"}),
    "cr2": ("y ~ x + g", "logit", {"vcov": "~firm"}),
    "cr2_two_ways": ("amount ~ x + b", "linear", {"vcov": "~firm+year", "sample_weights": "pw"}),
    "cr2_bounded": ("amount ~ x * g + poly(z, 3)", "linear", {"sample_weights": "pw", "where": "unit < 3"}),
    "lone_cluster": ("amount ~ x + I(unit == 3)", "linear", {"vcov": "~unit"}),
    "strata": ("y ~ x + g", "logit", {"survey": STRATA}),
    "replicates": ("y ~ x + g", "logit", {"survey": REPLICATES}),
    "imputations": ("y ~ x + g", "logit", {"data": imputations}),
    "imputed_clusters": ("amount ~ x", "linear", {"data": long_table, "imputation": "draw", "vcov": "~firm"}),
    "fixed": ("amount ~ x + g + size | unit", "linear", {}),
    "fixed_two": ("spread ~ x | unit + h^wave", "poisson", {"vcov": "model"}),
    "fixed_separated": ("spread ~ x + first | wave", "poisson", {"vcov": "model"}),
    "fixed_corrected": ("y ~ x + b | unit", "logit", {}),
    "fixed_negbin": ("count ~ x | unit", "negbin", {}),
    "fixed_negbin_clustered": ("count ~ x + b | unit", "negbin", {"vcov": "~unit"}),
    "fixed_cloglog": ("y ~ x + b | unit", "cloglog", {}),
    "fixed_log": ("log(amount) ~ x | unit", "linear", {}),
    "fixed_robust": ("count ~ x | unit + wave", "poisson", {"vcov": "robust"}),
    "fixed_hc2": ("count ~ x + b | unit", "poisson", {"sample_weights": "pw"}),
    "fixed_wide": ("amount ~ C(year) + poly(x, 2) + z * b | unit", "linear", {"vcov": "~unit"}),
    "fixed_clustered": ("amount ~ x * b | unit + wave", "linear", {"vcov": "~unit"}),
    "fixed_two_ways": ("amount ~ x + z | wave", "linear", {"vcov": "~firm+year"}),
    "fixed_lone": ("amount ~ x + I((unit == 3) * z) | unit", "linear", {"vcov": "~unit"}),
    "fixed_many": ("count ~ x | unit^wave^h", "negbin", {"vcov": "model"}),
    "fixed_strata": ("amount ~ x | g", "linear", {"survey": STRATA}),
    "fixed_replicates": ("amount ~ x | g", "linear", {"survey": REPLICATES}),
    "fixed_imputed": ("amount ~ x | unit", "linear", {"data": imputations}),
    "mixed_logit": ("lumpy ~ x + g + (1 | unit)", "logit", {}),
    "mixed_slopes": ("varied ~ x + (1 + x | unit)", "linear", {}),
    "mixed_uncorrelated": ("log(exp(varied)) ~ z + (x || unit)", "linear", {"reml": False}),
    "mixed_nested": ("varied ~ x + (1 | unit/wave)", "linear", {}),
    "mixed_crossed": ("count ~ x + (1 | unit) + (1 | year)", "negbin", {}),
    "mixed_ordered": ("level ~ x + fw + (1 | h:fw)", "ordered_probit", {"quadrature": 5}),
    "mixed_robust": ("count ~ x + (1 | unit)", "poisson", {}),
    "mixed_boundary": ("steady ~ x + (1 | wave)", "negbin", {}),
    "mixed_separated": ("y ~ x + rare + (1 | unit)", "logit", {}),
    "mixed_imputed": ("varied ~ x + (1 | unit)", "linear", {"data": imputations}),
    "conditional": ("y ~ x + g | unit", "conditional_logit", {"vcov": "~unit"}),
}


def _published():
    return sw.from_coefficients({"Intercept": -1, "x": 0.5, "I(x**2):z": -0.1}, vcov=np.eye(3) / 100)


def _sklearn():
    from sklearn.linear_model import LogisticRegression

    X = table()[["x", "z"]]
    return sw.from_sklearn(LogisticRegression().fit(X, table().y), X, table().y)


def _statsmodels(name):
    import statsmodels.api as sm
    from statsmodels.discrete.conditional_models import ConditionalLogit
    from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
    from statsmodels.othermod.betareg import BetaModel

    families, links, climb = sm.families, sm.families.links, {"method": "bfgs", "gtol": 1e-7, "maxiter": 999, "disp": 0}
    clustered = {"disp": 0, "cov_type": "cluster", "cov_kwds": {"groups": table().unit}, "use_t": True}
    kind, formula, options, fitting = {
        "glm": (sm.GLM, "amount ~ bs(z, df=4) + C(g, Sum) + I(x > 0)", {"family": families.Tweedie(var_power=1.5)}, {}),
        "loglog": (sm.GLM, "y ~ x", {"family": families.Binomial(links.LogLog())}, {}),
        "cauchit": (sm.GLM, "y ~ x", {"family": families.Binomial(links.Cauchy())}, {}),
        "lone": (sm.Poisson, "count ~ x + C(unit)", {}, clustered),
        "hac": (sm.OLS, "amount ~ x", {}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}),
        "gee": (sm.GEE, "y ~ x", {"groups": "unit", "family": families.Binomial()}, {}),
        "few_groups": (sm.GEE, "y ~ x + z + b + g", {"groups": "wave", "family": families.Binomial()}, {}),
        "mixed": (sm.MixedLM, "varied ~ x", {"groups": "unit", "re_formula": "~x"}, {}),
        "quantile": (sm.QuantReg, "amount ~ x", {}, {"q": 0.25}),
        "robust": (sm.RLM, "amount ~ x", {}, {}),
        "geometric": (sm.NegativeBinomial, "count ~ x", {"loglike_method": "geometric"}, climb),
        "nb1": (sm.NegativeBinomial, "count ~ x", {"loglike_method": "nb1"}, climb),
        "gp": (sm.GeneralizedPoisson, "count ~ x", {}, climb),
        "truncated": (TruncatedLFPoisson, "fw ~ x", {}, climb),
        "inflated": (sm.ZeroInflatedPoisson, "visits ~ x", {"inflation": "probit"}, climb),
        "hurdle": (HurdleCountModel, "visits ~ x", {}, climb),
        "beta": (BetaModel, "share ~ x", {"link": links.Probit()}, climb),
        "conditional": (ConditionalLogit, "y ~ 0 + x", {"groups": "unit"}, {"disp": 0}),
    }[name]
    return sw.from_statsmodels(kind.from_formula(formula, data=table(), **options).fit(**fitting))


_STATSMODELS = ["glm", "loglog", "cauchit", "lone", "hac", "gee", "few_groups", "quantile", "robust", "geometric"]
_STATSMODELS += ["nb1", "gp", "truncated", "inflated", "hurdle", "beta", "conditional", "mixed"]
OTHERS = {f"statsmodels_{name}": functools.partial(_statsmodels, name) for name in _STATSMODELS}
OTHERS |= {"published": _published, "sklearn": _sklearn}
KINDS = [*FITS, *OTHERS]


def data_of(kind):
    return FITS[kind][2].get("data", table)() if kind in FITS else table()


@functools.cache
def model_of(kind):
    if kind in OTHERS:
        return OTHERS[kind]()
    formula, family, options = FITS[kind]
    return sw.fit(formula, data_of(kind), family, **{key: own for key, own in options.items() if key != "data"})


def answers(model, rows):
    """To what a model can be asked without its data."""
    options = {"type": "link"} if model.family.name == "conditional_logit" else {}
    found = {
        "coefficients": model.coefficients(),
        "predictions": sw.predictions(model, newdata=rows, **options),
        "slopes": sw.avg_slopes(model, newdata=rows, **options),
    }
    if model.predictor.groupings:
        found |= {"fitted": sw.predictions(model, newdata=rows, random="fitted"), "groups": model.group_effects()}
    return found


def numbers(result):
    """Those that the file settles, as JSON can hold them. Limits follow from these, by methods that may improve."""
    columns = (name for name in COLUMNS[:3] if name in result.to_polars().columns)
    return {name: [own if own is None or np.isfinite(own) else str(own) for own in result[name]] for name in columns}


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (FOLDER / "data.csv").exists():
        table().to_csv(FOLDER / "data.csv", index=False)
    for name in (own for own in KINDS if not (FOLDER / f"{own}.json").exists()):
        model_of(name).save(FOLDER / f"{name}.json")
        found = answers(sw.load(FOLDER / f"{name}.json"), table()[21:24])
        (FOLDER / f"{name}.answers").write_text(json.dumps({key: numbers(own) for key, own in found.items()}) + "\n")
