# Random effects.

hermite <- as.data.frame(lme4::GHrule(40)) # points z and weights w, for a standard normal

# The population's probability: the mean of plogis(eta + sd z).
population_probability <- function(eta, sd) {
  drop(plogis(eta + outer(rep_len(sd, length(eta)), hermite$z)) %*% hermite$w)
}

# A logit with a random intercept, by adaptive quadrature on 25 points. Its standard deviation is the first parameter.
random_intercept <- function(formula, d) {
  m <- lme4::glmer(formula, d, binomial, nAGQ = 25)
  control <- lme4::glmerControl(tolPwrss = 1e-13)
  deviance <- lme4::glmer(formula, d, binomial, nAGQ = 25, devFunOnly = TRUE, control = control)
  maximum_likelihood(function(b) -deviance(b) / 2, c(lme4::getME(m, "theta"), lme4::fixef(m)))
}

# ---- Contraception in the districts of Bangladesh

d <- transform(reference_table("mlmRev/Contraception"), age = age / 10)
fit <- random_intercept(use ~ urban + age + I(age^2) + (1 | district), d)
eta <- linear_predictor(~ urban + age + I(age^2), 2:5)
probability <- function(b, rows) population_probability(eta(b, rows), b[1])
record(
  "mixed/logit-coefficients",
  with_columns(delta_method(function(b) b[c(3, 1)], fit), term = c("urban[Y]", "sd(Intercept|district)"))
)
record("mixed/logit-population-average", average_effects(probability, c("urban", "age"), d, fit))
record("mixed/logit-median-group", average(function(b, rows) plogis(eta(b, rows)), d, fit))

# A random slope of `urban`, on a plain grid in two dimensions. b[4:6] are the Cholesky factor of the covariance.
grid <- expand.grid(first = hermite$z, second = hermite$z)
grid$weight <- c(outer(hermite$w, hermite$w))
grid <- subset(grid, log(weight) > -22)
eta <- linear_predictor(~ urban + age, 1:3)
log_likelihood <- function(b) {
  effects <- rbind(b[4] * grid$first, b[5] * grid$first + b[6] * grid$second)
  on_grid <- eta(b, d) + cbind(1, d$urban == "Y") %*% effects
  districts <- rowsum(plogis(ifelse(d$use == "Y", 1, -1) * on_grid, log.p = TRUE), d$district)
  sum(log(exp(districts) %*% grid$weight))
}
fit <- maximum_likelihood(log_likelihood, c(-0.7, 0.7, 0.09, 0.6, -0.6, 0.5))
probability <- function(b, rows) {
  urban <- rows$urban == "Y"
  population_probability(eta(b, rows), sqrt((b[4] + b[5] * urban)^2 + (b[6] * urban)^2))
}
record("mixed/random-slope", average_effects(probability, c("urban", "age"), d, fit))

# ---- Wheezing in Ohio: four rows to a child, and a large variance

d <- transform(reference_table("geepack/ohio"), smoke = factor(smoke))
fit <- random_intercept(resp ~ age + smoke + (1 | id), d)
eta <- linear_predictor(~ age + smoke, 2:4)
probability <- function(b, rows) population_probability(eta(b, rows), b[1])
record("mixed/small-groups-large-variance", average_effects(probability, c("age", "smoke"), d, fit))
record("mixed/small-groups-prevalence", average(probability, d, fit))

# ---- Crossed factors, by Laplace's method. b[5:6] are the logarithms of their standard deviations.

d <- reference_table("lme4/VerbAgg")
m <- glmmTMB::glmmTMB(r2 ~ Anger + Gender + situ + (1 | id) + (1 | item), d, binomial)
fit <- list(b = unname(m$fit$par), V = unname(vcov(m, full = TRUE)))
eta <- linear_predictor(~ Anger + Gender + situ, 1:4)
probability <- function(b, rows) population_probability(eta(b, rows), sqrt(sum(exp(2 * b[5:6]))))
record("mixed/crossed", average_effects(probability, c("Anger", "Gender", "situ"), d, fit))
record("mixed/crossed-likelihood", data.frame(estimate = c(logLik(m))))

# ---- REML, with Satterthwaite's degrees of freedom

d <- reference_table("lme4/sleepstudy")
m <- lmerTest::lmer(Reaction ~ Days + (Days | Subject), d, control = lme4::lmerControl("bobyqa"))
days <- coef(summary(m))["Days", ]
record("mixed/linear-reml", t_limits(data.frame(estimate = days[[1]], std.error = days[[2]]), days[["df"]]))
