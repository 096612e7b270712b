# Imputed data: each imputation's answer, pooled by Rubin's rules with Barnard and Rubin's degrees of freedom.

long <- reference_table("pima_imputed")
# marginaleffects would average within the levels of a column named `type`.
names(long)[names(long) == "type"] <- "diabetic"
fits <- lapply(1:5, function(k) tight_glm(diabetic ~ glu + bmi + skin + age, subset(long, .imp == k)))

# `answer` takes one imputation's fit, and gives rows that the column `label` tells apart.
pooled <- function(answer, label) {
  answers <- do.call(rbind, lapply(fits, function(m) as.data.frame(answer(m))))
  rows <- lapply(split(answers, answers[[label]]), function(same) {
    rules <- mice::pool.scalar(same$estimate, same$std.error^2)
    t_limits(with_columns(same[1, label, drop = FALSE], estimate = rules$qbar, std.error = sqrt(rules$t)), rules$df)
  })
  do.call(rbind, rows)
}

record("imputed/slopes", pooled(function(m) precisely(avg_slopes, m), "term"))
profile <- function(m) precisely(avg_predictions, m, variables = list(age = c(25, 50)), type = "response")
record("imputed/profile", pooled(profile, "age"))
logs <- pooled(function(m) coefficient_rows(m, "glu"), "term")
record("imputed/odds-ratio-pools-logs", cbind(exp(logs[c("estimate", "conf.low", "conf.high")]), logs["df"]))
