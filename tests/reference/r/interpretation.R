# Interactions, log outcomes, growth curves, and the measures and tests that papers report.

# ---- Interactions on the probability scale (Ai and Norton 2003)

# Records the average of a cross difference or derivative, and its value on the first rows.
record_interaction <- function(name, cross) {
  record(sprintf("interpret/%s-average", name), average(cross, d, fit_of(m)))
  record(sprintf("interpret/%s-rows", name), first_rows(delta_method(function(b) cross(b, d[1:3, ]), fit_of(m))))
}

d <- reference_table("binary_binary")
m <- tight_glm(y ~ x1 * x2 + z, d)
record_interaction("binary_binary", change_of(change_of(prediction_of(m), "x1", 0, 1), "x2", 0, 1))

d <- reference_table("continuous_binary")
m <- tight_glm(y ~ x1 * x2 + z, d)
record_interaction("continuous_binary", change_of(slope_of(prediction_of(m), "x1"), "x2", 0, 1))
second <- change_of(change_of(prediction_of(m), "x1", -2, -1), "x2", 0, 1)
record("interpret/continuous_binary-second-difference", average(second, d, fit_of(m)))

d <- reference_table("continuous_continuous")
m <- tight_glm(y ~ x1 * x2 + z, d)
record_interaction("continuous_continuous", slope_of(slope_of(prediction_of(m), "x1", 0.02), "x2", 0.02))
second <- change_of(change_of(prediction_of(m), "x1", -1, 0), "x2", -2, 2)
record("interpret/continuous_continuous-second-difference", average(second, d, fit_of(m)))

d <- reference_table("datasets/mtcars")
m <- lm(mpg ~ hp * wt, d)
slope <- c("hp", "hp:wt")
edges <- fieller(coef(m)[slope], vcov(m)[slope, slope], qt(0.975, df.residual(m)))
record("paper/johnson-neyman", data.frame(estimate = edges[edges < max(d$wt)]))

# ---- A log outcome

d <- reference_table("AER/CPS1985")
m <- lm(log(wage) ~ education + log(age) + gender + union, d)
# Age enters as its logarithm, so its change is one per cent.
percents <- delta_method(function(b) 100 * expm1(b[-1] * c(1, log(1.01), 1, 1)), fit_of(m))
record("interpret/wage-percent", with_columns(
  percents,
  term = c("education", "age", "gender", "union"), approximate = unname(100 * coef(m)[-1] * c(1, 0.01, 1, 1))
))
record("interpret/wage-percent-reversed", delta_method(function(b) 100 * expm1(-b["unionyes"]), fit_of(m)))
record("interpret/wage-elasticity", delta_method(function(b) b["log(age)"], fit_of(m)))

# Duan's (1983) smearing. A row moves the mean through the coefficients, and through its own residual.
X <- model.matrix(m)
medians <- exp(fitted(m))
ratios <- exp(resid(m))
gradient <- mean(ratios) * colMeans(X * medians) - mean(medians) * colMeans(X * ratios)
influence <- (X * resid(m)) %*% solve(crossprod(X), gradient) + mean(medians) * (ratios - mean(ratios)) / nrow(d)
record("interpret/wage-smeared-mean", data.frame(estimate = mean(medians) * mean(ratios)))
record("interpret/wage-smeared-error", data.frame(std.error = sqrt(sum(influence^2))))

# ---- A logistic growth curve

m <- nls(
  circumference ~ upper / (1 + exp(-slope * (age - mid))), reference_table("datasets/Orange"),
  start = list(slope = 0.003, mid = 730, upper = 190), control = nls.control(tol = 1e-8, maxiter = 500)
)
record("interpret/orange-growth-curve", coefficient_rows(m, c("slope", "mid", "upper")))

# ---- Low birth weight

d <- reference_table("MASS/birthwt")
m <- tight_glm(low ~ smoke * ui + lwt, d)
risk <- function(b, ...) mean(prediction_of(m)(b, with_columns(d, ...)))
cell <- function(b, smoke, ui) risk(b, smoke = smoke, ui = ui)
excess <- function(b) (cell(b, 1, 1) - cell(b, 1, 0) - cell(b, 0, 1)) / cell(b, 0, 0) + 1
ratio <- function(b) (cell(b, 1, 1) / cell(b, 0, 1)) / (cell(b, 1, 0) / cell(b, 0, 0))
record("paper/reri", delta_method(excess, fit_of(m)))
record("paper/ratio-of-risk-ratios", log_limits(delta_method(ratio, fit_of(m))))
record("paper/attributable-fraction", delta_method(function(b) 1 - risk(b, smoke = 0) / risk(b), fit_of(m)))

m <- tight_glm(low ~ smoke + ht + lwt, d)
test <- anova(tight_glm(low ~ lwt, d), m, test = "LRT")[2, ]
record("paper/likelihood-ratio", data.frame(statistic = test$Deviance, df = test$Df, p.value = test$`Pr(>Chi)`))

# Profile limits: where holding the coefficient costs as much deviance as the test allows.
overrun <- function(value) {
  held <- tight_glm(low ~ smoke + lwt + offset(known), transform(d, known = value * ht))
  deviance(held) - deviance(m) - qchisq(0.95, 1)
}
limit <- function(reach) uniroot(overrun, sort(coef(m)["ht"] + c(0, reach)), tol = 1e-10)$root
record("paper/profile-limits", with_columns(coefficient_rows(m, "ht"), conf.low = limit(-3), conf.high = limit(3)))
