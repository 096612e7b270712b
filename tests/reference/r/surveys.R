# Survey designs, by Thomas Lumley's package survey.

suppressMessages(library(survey))

survey_logit <- function(formula, design) svyglm(formula, design, family = quasibinomial(), control = tight)

# A weighted average of a prediction, by Taylor linearisation: its error is that of the total of the rows' influences.
# Rows that the logit `m` dropped stay in the design, with no influence. `...` describes the design.
linearised <- function(prediction, m, everyone, inside = TRUE, ...) {
  used <- rownames(model.frame(m))
  average <- average_with_influence(prediction, m, everyone[used, ], everyone[used, "weight"], inside)
  everyone$influence <- 0
  everyone[used, "influence"] <- average$influence
  design <- svydesign(..., weights = rep(1, nrow(everyone)), data = everyone)
  t_limits(data.frame(estimate = average$estimate, std.error = c(SE(svytotal(~influence, design)))), degf(design))
}

# Weights with a mean of 1 give glm() a better start.
weighted_logit <- function(formula, d, weights) tight_glm(formula, d, quasibinomial(), weights / mean(weights))

# The rows of svyby(), with the groups in a column of their own.
means_by <- function(means) with_columns(means[1], estimate = unname(coef(means)), std.error = SE(means))

# ---- NHANES: strata, with two or three PSUs in each

nhanes <- reference_table("nhanes")
nhanes_design <- function(d = nhanes, ...) {
  svydesign(~psu, strata = ~stratum, weights = ~weight, nest = TRUE, data = d, ...)
}
design <- nhanes_design()
men <- function(m, design) t_limits(with_columns(coefficient_rows(m, "sexmale"), term = "sex[male]"), degf(design))

formula <- high_cholesterol ~ factor(race) + age + sex
record("survey/nhanes-coefficients", men(survey_logit(formula, design), design))
prevalence <- svymean(~high_cholesterol, design, na.rm = TRUE)
record(
  "survey/nhanes-prevalence-is-the-survey-mean",
  data.frame(estimate = unname(coef(prevalence)), std.error = c(SE(prevalence)))
)

d <- subset(nhanes, !is.na(high_cholesterol))
m <- weighted_logit(formula, d, d$weight)
effect_of_sex <- function(inside) {
  linearised(effect_of(prediction_of(m), "sex", d), m, nhanes, inside, ids = ~psu, strata = ~stratum, nest = TRUE)
}
record("survey/nhanes-effect", effect_of_sex(TRUE))
record("survey/nhanes-domain", effect_of_sex(d$race == 1))

men_in <- function(design) men(survey_logit(high_cholesterol ~ age + sex, design), design)
record("survey/populations-of-psus", men_in(nhanes_design(fpc = nhanes$stratum - 70)))
record("survey/sampling-rates", men_in(nhanes_design(fpc = (nhanes$stratum - 70) / 25)))
record("survey/fit-to-a-subpopulation", men_in(subset(design, race == 3 & (psu == 1 | stratum > 82))))

# A logit with a term for age reproduces the survey's means by age.
means <- svyby(~high_cholesterol, ~age, design, svymean, na.rm = TRUE, covmat = TRUE)
record("survey/means-by-group", means_by(means))
difference <- svycontrast(means, c(0, 0, -1, 1))
record("survey/difference-of-means", data.frame(estimate = unname(coef(difference)), std.error = c(SE(difference))))

# Korn and Graubard's (1990) adjusted Wald test, of three coefficients.
chi_squared <- c(regTermTest(survey_logit(high_cholesterol ~ age + sex, design), ~age, df = Inf)$chisq)
denominator <- degf(design) - 3 + 1
statistic <- chi_squared * denominator / (3 * degf(design))
record(
  "survey/adjusted-wald",
  data.frame(statistic, df = 3, p.value = pf(statistic, 3, denominator, lower.tail = FALSE))
)

record("survey/ordered", men(svyolr(age ~ sex + factor(race), design, control = list(reltol = 1e-15)), design))

lonely <- nhanes_design(subset(nhanes, !(stratum %in% c(75, 80) & psu == 2)))
options(survey.lonely.psu = "adjust")
record("survey/lonely-center", men_in(lonely))
options(survey.lonely.psu = "certainty")
record("survey/lonely-certain", men_in(lonely))

# ---- Californian schools: strata, from a finite population

d <- reference_table("api_stratified")
m <- weighted_logit(met ~ ell + meals, d, d$weight)
record(
  "survey/finite-population",
  linearised(effect_of(prediction_of(m), "meals", d), m, d, ids = ~1, strata = ~type, fpc = ~schools)
)

design <- svydesign(~1, strata = ~type, weights = ~weight, fpc = ~schools, data = d)
record("survey/linear", t_limits(coefficient_rows(svyglm(score ~ ell + meals, design), "ell"), degf(design)))
# The degrees of freedom are the whole design's, since every stratum has schools in the subpopulation.
m <- svyglm(ell ~ meals, subset(design, score > 600), family = quasipoisson(), control = tight)
record("survey/poisson-in-a-subpopulation", t_limits(coefficient_rows(m, "meals"), degf(design)))

# ---- Californian schools: replicate weights

d <- reference_table("api_replicates")
average_slope <- function(weights) {
  m <- weighted_logit(met ~ ell + meals, d, weights)
  weighted.mean(effect_of(prediction_of(m), "ell", d)(coef(m), d), weights)
}
estimate <- average_slope(d$weight)
replicates <- sapply(d[startsWith(names(d), "jk")], average_slope)
df <- length(replicates) - 1
result <- data.frame(estimate, std.error = sqrt(df / (df + 1) * sum((replicates - estimate)^2)))
record("survey/replicates-jk", t_limits(result, df))

d$met <- as.numeric(d$met == "Yes")
replicated <- function(columns, ...) {
  svrepdesign(data = d, weights = ~weight, repweights = columns, mse = TRUE, combined.weights = TRUE, ...)
}
designs <- list(
  fay = replicated("fay[0-9]+", type = "Fay", rho = 0.5),
  brr = replicated("fay[0-9]+", type = "BRR"),
  bootstrap = replicated("fay[0-9]+", type = "bootstrap"),
  sdr = replicated("fay[0-9]+", type = "successive-difference"),
  scales = replicated("jk[0-9]+", type = "JKn", scale = 1, rscales = (1:15) / 16)
)
for (name in names(designs)) {
  m <- survey_logit(met ~ ell + type, designs[[name]])
  record(sprintf("survey/replicates-%s-coefficients", name), coefficient_rows(m, "ell"))
}
for (name in c("fay", "scales")) {
  record(sprintf("survey/replicates-%s-means", name), means_by(svyby(~met, ~type, designs[[name]], svymean)))
}
