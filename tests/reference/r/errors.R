# Clustered errors, and errors across models.

d <- reference_table("sandwich/PetersenCL")
m <- lm(y ~ x, d)
V <- vcovCL(m, cluster = d[c("firm", "year")], type = "HC1", multi0 = FALSE)
record("defaults/petersen-two-way-cr1", coefficient_rows(m, "x", V))

d <- reference_table("AER/NMES1988")
m <- tight_glm(visits ~ health + chronic + insurance, d, poisson())
record("defaults/overdispersed-counts", precisely(avg_slopes, m, vcov = vcovHC(m, "HC1")))

# ---- Bell and McCaffrey's errors (CR2), with Satterthwaite's degrees of freedom

d <- reference_table("AER/Fatalities")
beer_tax <- function(formula) {
  m <- estimatr::lm_robust(formula, d, clusters = state, se_type = "CR2")
  t_limits(coefficient_rows(m, "beertax"), m$df[["beertax"]])
}
record("defaults/cr2-linear-pooled", beer_tax(fatal ~ beertax + unemp))
with_dummies <- beer_tax(fatal ~ beertax + state + factor(year))
record("defaults/cr2-linear-cluster-dummies", with_dummies)
record("absorbed/linear-cr2", with_dummies)

# As in docs/reference/methods.md, for a function `f` of the coefficients of a glm with its canonical link.
cr2 <- function(f, m, cluster) {
  weights <- family(m)$variance(fitted(m))
  R <- solve(t(chol(crossprod(model.matrix(m) * sqrt(weights))))) # R H R' = I, for the information H
  Z <- model.matrix(m) %*% t(R)
  gradient <- R %*% t(jacobian_at(f, coef(m)))
  clusters <- lapply(split(seq_len(nrow(Z)), cluster), function(rows) {
    own <- Z[rows, , drop = FALSE]
    P <- crossprod(own * sqrt(weights[rows]))
    leverage <- eigen(P, symmetric = TRUE)
    a <- leverage$vectors %*% (crossprod(leverage$vectors, gradient) / sqrt(1 - leverage$values))
    list(influence = sum((own %*% a) * (m$y - fitted(m))[rows]), aPa = sum(a * (P %*% a)), Pa = drop(P %*% a))
  })
  each <- function(name) sapply(clusters, `[[`, name)
  M <- diag(each("aPa")) - crossprod(each("Pa"))
  result <- data.frame(estimate = f(coef(m)), std.error = sqrt(sum(each("influence")^2)))
  t_limits(result, sum(diag(M))^2 / sum(M^2))
}

d <- reference_table("mlmRev/Contraception")
m <- tight_glm(use ~ urban + age, d)
rows <- lapply(c("urban", "age"), function(variable) {
  effect <- effect_of(prediction_of(m), variable, d)
  with_columns(cr2(function(b) mean(effect(b, d)), m, d$district), term = variable)
})
record("defaults/cr2-logit", do.call(rbind, rows))

# ---- The effect on the treated, counting the sampling of the rows

d <- reference_table("causaldata/nhefs_complete")
m <- tight_glm(death ~ qsmk * age + sex + smokeintensity, d)
n <- nrow(d)
treated <- average_with_influence(change_of(prediction_of(m), "qsmk", 0, 1), m, d, rep(1, n), inside = d$qsmk == 1)
record(
  "survey/effect-on-the-treated",
  data.frame(estimate = treated$estimate, std.error = sqrt(sum(treated$influence^2) * n / (n - 1)))
)

# ---- Two models of the same rows (Mize, Doan and Long 2019), and of separate rows

# A variable's average slope, and each row's influence on it through the coefficients.
average_slope <- function(formula, d, variable) {
  m <- tight_glm(formula, d)
  slope <- function(b) mean(slope_of(prediction_of(m), variable)(b, d))
  n <- nrow(d)
  influence <- drop(estfun(m) %*% vcov(m) %*% t(jacobian_at(slope, coef(m))))
  list(estimate = slope(coef(m)), influence = influence * sqrt(n / (n - 1)))
}

d <- reference_table("mroz")
small <- average_slope(lfp ~ inc + k5, d, "inc")
large <- average_slope(lfp ~ inc + k5 + wc + age, d, "inc")
record("inference/mroz-across-models", data.frame(
  estimate = large$estimate - small$estimate, std.error = sqrt(sum((large$influence - small$influence)^2))
))

d <- reference_table("carData/Cowles")
women <- average_slope(volunteer ~ extraversion + neuroticism, subset(d, sex == "female"), "extraversion")
men <- average_slope(volunteer ~ extraversion + neuroticism, subset(d, sex == "male"), "extraversion")
record("paper/separate-samples", data.frame(
  estimate = men$estimate - women$estimate, std.error = sqrt(sum(men$influence^2) + sum(women$influence^2))
))
