# Fixed effects, mostly as the model with dummies; and the conditional logit.

d <- reference_table("AER/Fatalities")
m <- tight_glm(fatal ~ beertax + unemp + state + factor(year), d, poisson())
record("absorbed/poisson-slopes", precisely(avg_slopes, m, variables = c("beertax", "unemp")))
record(
  "absorbed/poisson-profile",
  precisely(avg_predictions, m, variables = list(beertax = c(0.2, 1)), type = "response")
)
record("absorbed/poisson-rows", first_rows(precisely(predictions, m, type = "response")))
record("absorbed/poisson-by-year", precisely(avg_slopes, m, variables = "beertax", by = "year"))

m <- fixest::feols(fatal ~ beertax | state + year, d, cluster = ~state)
record("absorbed/linear-cr1", t_limits(coefficient_rows(m, "beertax"), nlevels(d$state) - 1))

# Men who never join or leave a union stay out of the fit, but count in the average, with no effect.
everyone <- transform(reference_table("plm/Males"), y = as.numeric(union == "yes"), id = factor(nr))
d <- droplevels(subset(everyone, ave(y, id) > 0 & ave(y, id) < 1))
m <- tight_glm(y ~ wage + married + id + factor(year), d)
X <- model.matrix(m)
slope <- function(b) b[["wage"]] * sum(dlogis(X %*% b)) / nrow(everyone)
record("absorbed/logit-keeps-constant-groups", delta_method(slope, fit_of(m)))

control <- list(dev.tol = 1e-13, center.tol = 1e-12)
m <- alpaca::biasCorr(alpaca::feglm(y ~ wage + married | id + year, d, binomial("logit"), control = control))
record("absorbed/logit-bias-corrected", data.frame(term = c("wage", "married[yes]"), estimate = unname(coef(m))))

library(survival)
m <- clogit(case ~ spontaneous + induced + strata(stratum), reference_table("datasets/infert"))
record("absorbed/matched-sets", coefficient_rows(m, c("spontaneous", "induced")))
