# Predictions, comparisons and slopes of ordinary models.

# ---- Adelie penguins

d <- na.omit(reference_table("adelie")[c("sex", "flipper_length_mm")])
m <- tight_glm(sex ~ flipper_length_mm, d)
record("core/penguin-coefficients", coefficient_rows(m, "flipper_length_mm"))
record("core/penguin-average-slope", precisely(avg_slopes, m))
grid <- data.frame(flipper_length_mm = c(180, 185, 190, 210))
record("core/penguin-grid", logit_limits(precisely(predictions, m, newdata = grid, type = "response")))
record("core/penguin-pair", precisely(avg_comparisons, m, variables = list(flipper_length_mm = c(180, 185))))
record("interpret/penguin-divide-by-four", delta_method(function(b) b[2] / 4, fit_of(m)))

# The flipper length at which the probability is p.
crossing <- function(p) {
  limits <- fieller(coef(m) - c(qlogis(p), 0), vcov(m), qnorm(0.975))
  result <- delta_method(function(b) (qlogis(p) - b[1]) / b[2], fit_of(m))
  with_columns(result, conf.low = limits[1], conf.high = limits[2])
}
record("interpret/penguin-midpoint", crossing(0.5))
record("interpret/penguin-ninety", crossing(0.9))

# ---- Callbacks to resumes

d <- reference_table("openintro/resume")
formula <- received_callback ~ job_city + years_experience + honors + military + has_email_address + race + gender
m <- tight_glm(formula, d)
effects <- precisely(avg_slopes, m)
record("core/resume-slopes", effects)
record("models/resume-statsmodels", effects)
record("core/resume-comparisons", precisely(avg_comparisons, m))
experience <- function(...) precisely(avg_comparisons, m, variables = "years_experience", comparison = "dydx", ...)
record("core/resume-dydx-by", experience(by = "race"))
record("core/resume-eps", experience(eps = 10))
profile <- list(years_experience = c(1, 10, 20), race = c("black", "white"))
record("core/resume-profile", logit_limits(precisely(avg_predictions, m, variables = profile, type = "response")))
record(
  "core/resume-by-other-column",
  precisely(avg_predictions, m, newdata = d, by = "resume_quality", type = "response")
)
record("core/resume-ratio", log_limits(precisely(avg_comparisons, m, variables = "race", comparison = "ratioavg")))
record("core/resume-row-slopes", first_rows(precisely(slopes, m, variables = "years_experience")))
record("core/resume-link", coefficient_rows(m, "years_experience"))
record("interpret/resume-odds-ratio", log_limits(delta_method(function(b) exp(b["racewhite"]), fit_of(m))))
record("inference/resume-nonlinear", delta_method(function(b) b["honors"] / b["years_experience"], fit_of(m)))
record("inference/resume-hc3", precisely(avg_slopes, m, vcov = vcovHC(m, "HC3")))
record("defaults/resume-cr1", precisely(avg_slopes, m, vcov = vcovCL(m, cluster = d$job_ad_id, type = "HC0")))

# Simulation and the bootstrap are held, loosely, to the errors that they approach.
record("inference/resume-simulation", effects)
record("inference/resume-bootstrap", precisely(avg_slopes, m, variables = "race", vcov = vcovHC(m, "HC0")))

m <- lm(formula, d)
record("core/resume-linear-probability", precisely(avg_slopes, m, vcov = vcovHC(m, "HC1"), df = df.residual(m)))
record("models/resume-sklearn", precisely(avg_slopes, tight_glm(received_callback ~ years_experience + honors, d)))

# ---- Mortgages in Boston

mortgages <- transform(reference_table("AER/HMDA"), mhist = factor(mhist))
formula <- deny ~ pirat * afam + lvrat + I(lvrat^2) + log(unemp) + mhist + phist

d <- subset(mortgages, pirat < 1)
for (link in c("logit", "probit")) {
  m <- tight_glm(formula, d, binomial(link))
  V <- observed_vcov(m)
  record(sprintf("core/hmda-%s-slopes", link), precisely(avg_slopes, m, vcov = V))
  both <- datagrid(model = m, afam = c("no", "yes"), grid_type = "counterfactual")
  record(
    sprintf("core/hmda-%s-at", link),
    precisely(avg_slopes, m, variables = "pirat", newdata = both, by = "afam", vcov = V)
  )
  cross <- slope_of(slope_of(prediction_of(m), "pirat"), "lvrat")
  record(sprintf("interpret/hmda-%s-cross-derivative", link), average(cross, d, fit_of(m, V)))
}

d <- mortgages
m <- tight_glm(formula, d)
for (change in c("sd", "2sd", "iqr", "minmax")) {
  record(paste0("core/hmda-", change), precisely(avg_comparisons, m, variables = list(lvrat = change)))
}
for (pairs in c("pairwise", "sequential")) {
  record(paste0("core/hmda-", pairs), precisely(avg_comparisons, m, variables = list(mhist = pairs)))
}
for (slope in c("eyex", "eydx", "dyex")) {
  record(paste0("core/hmda-", slope), precisely(avg_slopes, m, variables = "lvrat", slope = slope))
}
for (centre in c("mean", "median")) {
  record(paste0("core/hmda-at-", centre), precisely(slopes, m, variables = "pirat", newdata = centre))
}
record(
  "core/hmda-transform",
  precisely(avg_comparisons, m, variables = "afam", comparison = "lnoravg", transform = exp)
)
history <- precisely(avg_comparisons, m, variables = "mhist")
record("inference/hmda-holm", with_columns(history, p.value = p.adjust(history$p.value, "holm")))
record("core/hmda-weighted-average", precisely(avg_slopes, m, variables = "pirat", newdata = d, wts = "hirat"))

# ---- Splines, offsets and trials

d <- reference_table("AER/SwissLabor")
m <- tight_glm(participation ~ splines::bs(age, df = 5) + poly(education, 2) + income * foreign, d)
probability <- prediction_of(m)
numbers <- c("age", "education", "income")
changes <- c(lapply(numbers, slope_of, prediction = probability, step = 1e-3), effect_of(probability, "foreign", d))
rows <- do.call(rbind, lapply(changes, average, d, fit_of(m)))
record("core/swiss-spline-slopes", with_columns(rows, term = c(numbers, "foreign")))
ages <- c(2.5, 4, 6)
rows <- do.call(rbind, lapply(ages, function(age) average(probability, with_columns(d, age = age), fit_of(m))))
record("core/swiss-spline-profile", with_columns(rows, age = ages))

d <- transform(reference_table("MASS/Insurance"), District = factor(District))
m <- tight_glm(Claims ~ District + Group + offset(log(Holders)), d, poisson())
record("core/insurance-exposure", precisely(avg_slopes, m, variables = c("District", "Group")))

d <- reference_table("MASS/menarche")
m <- tight_glm(cbind(Menarche, Total - Menarche) ~ Age, d)
record("core/menarche-trials", precisely(avg_slopes, m, newdata = d, variables = "Age", wts = "Total"))

# ---- Other families

d <- na.omit(reference_table("carData/Chile")[c("vote", "statusquo", "age", "sex", "education")])
m <- nnet::multinom(
  vote ~ statusquo + age + sex + education, d,
  reltol = 1e-16, maxit = 5000, Hess = TRUE, trace = FALSE
)
record("models/chile-multinomial", precisely(avg_slopes, m))
record("models/chile-multinomial-profile", precisely(avg_predictions, m, variables = list(statusquo = c(-1, 1))))

control <- logistf::logistf.control(maxit = 1000, lconv = 1e-12, gconv = 1e-12, xconv = 1e-12)
m <- logistf::logistf(am ~ qsec + wt + gear, reference_table("mtcars"), control = control, pl = FALSE)
record("models/logistf-separated", data.frame(term = c("Intercept", "qsec", "wt", "gear"), estimate = unname(coef(m))))

# glm.nb() takes the dispersion as known. This covariance counts its uncertainty.
d <- reference_table("MASS/quine")
m <- MASS::glm.nb(Days ~ Eth * Age + Sex + Lrn, d, control = glm.control(1e-13, 200))
X <- model.matrix(m)
last <- ncol(X) + 1
log_likelihood <- function(b) sum(dnbinom(m$y, mu = exp(X %*% b[-last]), size = exp(b[last]), log = TRUE))
V <- solve(-hessian(log_likelihood, c(coef(m), log(m$theta))))[-last, -last]
dimnames(V) <- dimnames(vcov(m))
record("models/quine-negbin", precisely(avg_slopes, m, vcov = V))

d <- reference_table("AER/CPS1985")
m <- tight_glm(wage ~ education + experience + I(experience^2) + gender, d, Gamma("log"))
record("models/wage-gamma", precisely(avg_slopes, m, vcov = observed_vcov(m, summary(m)$dispersion)))

# ---- Columns made by hand, against the model that spells them out

d <- reference_table("wooldridge/mroz")
record("defaults/square-made-by-hand", precisely(avg_slopes, tight_glm(inlf ~ educ + exper + I(exper^2) + kidslt6, d)))

d <- transform(reference_table("wooldridge/wage1"), region = factor(northcen + 2 * south + 3 * west))
m <- tight_glm(married ~ educ + region, d)
record("defaults/dummies-made-by-hand", average(change_of(prediction_of(m), "region", "0", "2"), d, fit_of(m)))
