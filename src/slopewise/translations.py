"""What to write here for the words of R, Stata, statsmodels and scikit-learn. Case and punctuation do not count."""

import re
from collections.abc import Mapping


def _key(word: object) -> str:
    """Of "Binomial(link)" and of an object of that class, "binomial"."""
    text = word if isinstance(word, str) else getattr(word, "__name__", type(word).__name__)
    return re.sub(r"[\W_]", "", text[:200].partition("(")[0]).casefold()


def _by_word(advice: Mapping[str, str]) -> dict[str, str]:
    return {_key(word): text for words, text in advice.items() for word in words.split()}


def advice_for(word: object, translations: Mapping[str, str]) -> str | None:
    return translations.get(_key(word))


FAMILY_WORDS = _by_word({
    "binomial bernoulli binary": "Use 'logit', or 'probit' or 'cloglog' for those links; with trials= for counts of "
    "successes.",
    "logistic LogisticRegression": "Use 'logit'.",
    "quasibinomial fractional fracreg": "Use 'logit', with vcov='robust'; it takes a proportion, or trials=.",
    "gaussian normal ols lm regress identity LinearRegression": "Use 'linear'.",
    "lpm": "Use 'linear', which takes a 0/1 outcome.",
    "lognormal loglinear": "Use 'linear', with log(y) as the outcome; for counts, 'poisson'.",
    "log": "For a log link, use 'poisson', 'negbin' or 'gamma'; for log odds, 'logit'.",
    "quasipoisson ppml": "Use 'poisson', with vcov='robust'.",
    "negative_binomial negbinomial nb nb2 nbreg nbinom nbinom2 negbin2 glm.nb": "Use 'negbin'.",
    "nb1 nbinom1 negbin1": "Only the variance mu + alpha mu^2 is offered, as 'negbin'.",
    "mlogit mnlogit multinom multinomial_logit softmax categorical": "Use 'multinomial'.",
    "mprobit multinomial_probit": "Only the multinomial logit is offered, as 'multinomial'.",
    "ologit polr clm ordinal cumulative proportional_odds OrderedModel": "Use 'ordered_logit' or 'ordered_probit'.",
    "oprobit": "Use 'ordered_probit'.",
    "gologit gologit2": "Use 'ordered_logit', with nonparallel=.",
    "hetprobit hetprob": "Use 'probit', with scale='~ z'.",
    "zip zeroinfl": "Use 'zero_inflated_poisson', with zero='~ z' for the logit's predictors.",
    "zinb ZeroInflatedNegativeBinomialP": "Use 'zero_inflated_negbin', with zero='~ z' for the logit's predictors.",
    "twopm two_part": "Use 'hurdle_gamma'.",
    "betareg beta_family BetaModel": "Use 'beta'.",
    "firth firthlogit logistf": "Use 'logit', with firth=True.",
    "xtlogit": "For fixed effects, use 'conditional_logit' or 'logit', with y ~ x | firm; for random ones, 'logit' "
    "with y ~ x + (1 | firm).",
    "melogit glmer glmm glmmTMB meglm": "Name the outcome's family, such as 'logit', with y ~ x + (1 | group).",
    "mixed lmer lme MixedLM": "Use 'linear', with y ~ x + (1 | group).",
    "meprobit xtprobit": "Use 'probit', with y ~ x + (1 | group).",
    "mepoisson": "Use 'poisson', with y ~ x + (1 | group).",
    "menbreg glmer.nb": "Use 'negbin', with y ~ x + (1 | group).",
    "meologit clmm": "Use 'ordered_logit', with y ~ x + (1 | group).",
    "clogit": "Use 'conditional_logit', with case ~ x | set.",
    "xtreg areg reghdfe feols": "For fixed effects, use 'linear' with y ~ x | firm.",
    "xtpoisson ppmlhdfe fepois": "For fixed effects, use 'poisson' with y ~ x | firm.",
})  # fmt: skip

VCOV_WORDS = _by_word({
    "iid nonrobust classical const standard oim ols": "Use 'model'.",
    "hetero heteroskedastic sandwich white huber vcovHC stata": "Use 'robust', or one of 'HC0' to 'HC3'.",
    "CR2": "It needs the clusters: write '~firm', which gives CR2.",
    "CR1 CR1S CRV1": "It needs the clusters: write 'CR1~firm'.",
    "cluster clustered vcovCL CR0 CR3 CRV3": "Name the clusters: '~firm' for CR2, or 'CR1~firm' for Stata's formula.",
    "twoway": "Name both kinds of cluster: '~firm+year'.",
    "boot": "Use 'bootstrap', or sw.Bootstrap(draws, seed).",
    "delta": "The delta method is the default: leave vcov out.",
    "none": "Use vcov=False.",
    "linearized svy survey brr jackknife": "Describe the design in sw.fit, with survey=sw.Survey(...).",
    "HAC NeweyWest NW DK driscoll_kraay conley": "Pass such a covariance as a matrix; in a panel, cluster by '~firm'.",
})  # fmt: skip

COMPARISON_WORDS = _by_word({
    "differenceavg rd risk_difference": "Use 'difference'.",
    "ratioavg rr risk_ratio relative_risk irr": "Use 'ratio'; avg_comparisons divides the two averages.",
    "lnratioavg": "Use 'lnratio' in avg_comparisons.",
    "lnoravg": "Use 'lnor' in avg_comparisons.",
    "liftavg": "Use 'lift' in avg_comparisons.",
    "or odds_ratio": "Use 'lnor' with transform='exp' for that of the average probabilities, or sw.odds_ratios.",
    "paf": "Use 'attributable'.",
})  # fmt: skip

RANDOM_WORDS = _by_word({
    "marginal population integrate integrated mean": "Use 'average'.",
    "NA fixed fixedonly median typical": "Use 'zero'.",
    "NULL blup ebmeans ebmodes conditional": "Use 'fitted' for each row's own group, or 'zero' for the median one.",
})  # fmt: skip

ARGUMENT_WORDS = _by_word({
    "re_form re_formula": "Put random terms in the formula: (1 + x | g). On a verb, use random='zero' or 'fitted'.",
    "nAGQ intpoints": "Use quadrature= in sw.fit.",
    "allow_new_levels": "With random='fitted', a new group always gets the average.",
    "strata stratum psu ids fpc design svy repweights": "Describe the design in sw.fit, with "
    "survey=sw.Survey(weights=, strata=, psu=).",
    "weights weight w": "sw.fit takes sample_weights= for a survey's and freq_weights= for counts of identical rows; "
    "an average takes wts=.",
    "pweight pweights pw": "Use sample_weights= in sw.fit.",
    "fweight fweights fw": "Use freq_weights= in sw.fit.",
    "cluster clusters cov_kwds": "Use vcov='~firm'.",
    "groups": "For random effects write (1 | firm) in the formula, for clusters use vcov='~firm', and for "
    "averages within groups by=.",
    "cov_type vce se se_type robust": "Use vcov=, such as 'robust' or '~firm'.",
    "absorb fe fixef fixed_effects entity_effects time_effects": "Put them in the formula of sw.fit: y ~ x | firm.",
    "offset": "Put it in the formula: y ~ x + offset(z).",
    "exposure": "Put it in the formula: y ~ x + offset(log(time)).",
    "link dist distribution distr": "The family of sw.fit names the link too, as in family='probit'.",
    "inflate ziformula exog_infl": "Use zero='~ z' in sw.fit.",
    "subset subpop": "Use where=, such as where='age >= 18'.",
    "missing na_action dropna": "Rows with missing values are always dropped, and counted in a note.",
    "data exog": "Other rows to evaluate go in newdata=.",
    "over": "Use by=.",
    "atmeans": "Use newdata='atmeans'.",
    "atexog": "Use at={'x': value}.",
    "dydx term terms": "Name them in variables=.",
    "eyex eydx dyex": "Use slope=, such as slope='eyex', in avg_slopes.",
    "dummy": "A factor or a 0/1 variable always gets the change between its levels.",
    "level alpha ci conf_int": "Use conf_level=, such as 0.95.",
    "p_adjust adjust mcompare": "Use multcomp= in sw.hypotheses.",
    "pwcompare": "Use hypothesis='pairwise'.",
    "eform": "Use sw.odds_ratios, or model.coefficients(exponentiate=True).",
    "draws reps n_boot seed random_state": "Use vcov=sw.Bootstrap(draws, seed) or sw.Simulation(draws, seed).",
})  # fmt: skip

SWITCH_ADVICE = {"joint": ", and name the terms first, as in sw.hypotheses(model, 'species', joint=True)"}

MODEL_WORDS = _by_word({
    "params coef bse tvalues pvalues conf_int confint": "Use model.coefficients().",
    "ranef random_effects": "Use model.group_effects().",
    "VarCorr cov_re fixef fe_params": "Use model.coefficients().",
    "cov_params vcov": "Use model.coefficients().vcov.",
    "get_margeff margins": "Use sw.avg_slopes(model).",
    "predict_proba get_prediction fittedvalues": "Use sw.predictions(model).",
    "resid residuals get_influence": "Use sw.residuals(model).",
    "aic bic llf prsquared rsquared": "Use model.statistics().",
    "t_test f_test wald_test": "Use sw.hypotheses(model, ...).",
    "explain": "Use sw.avg_slopes(model).explain(), or sw.report(model, 'report.html').",
})  # fmt: skip
