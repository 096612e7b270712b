# Models in several parts, from their likelihoods.

# ---- A hurdle negative binomial model of articles by doctoral students

d <- reference_table("pscl/bioChemists")
log_mean <- linear_predictor(~ fem + kid5 + ment, 1:4)
zero_logit <- linear_predictor(~ ment + mar, 5:7)
zero <- function(b, rows) plogis(zero_logit(b, rows))
# The untruncated distribution, whose log size is the last parameter.
count <- function(k, b, rows) dnbinom(k, mu = exp(log_mean(b, rows)), size = exp(b[length(b)]))
chance <- function(k, b, rows) (1 - zero(b, rows)) * count(k, b, rows) / (1 - count(0, b, rows))
positive <- function(b, rows) exp(log_mean(b, rows)) / (1 - count(0, b, rows))

fit <- maximum_likelihood(function(b) sum(log(ifelse(d$art == 0, zero(b, d), chance(d$art, b, d)))), rep(0, 8))
overall <- function(b, rows) (1 - zero(b, rows)) * positive(b, rows)
record("parts/hurdle-mean", average_effects(overall, c("fem", "kid5", "ment", "mar"), d, fit))
record("parts/hurdle-positive", average_effects(positive, "ment", d, fit))
record("parts/hurdle-chance-of-one", average_effects(function(b, rows) chance(1, b, rows), "ment", d, fit))

fit <- maximum_likelihood(function(b) sum(log(count(d$art, b, d))), rep(0, 5))
shares <- function(b) {
  few <- c(mean(count(0, b, d)), mean(count(1, b, d)))
  c(few, 1 - sum(few))
}
record("parts/negbin-count-probabilities", with_columns(delta_method(shares, fit), outcome = c("0", "1", "2+")))

# ---- A two-part model of hours worked

d <- reference_table("AER/PSID1976")
works <- tight_glm(I(hours > 0) ~ education + youngkids + age, d)
amount <- tight_glm(hours ~ education + youngkids + age, subset(d, hours > 0), Gamma("log"))
hours <- function(b, rows) predict(works, rows, type = "response") * predict(amount, rows, type = "response")
variables <- c("education", "youngkids", "age")
estimates <- sapply(variables, function(variable) mean(effect_of(hours, variable, d)(NULL, d)))
record("parts/two-part-hours", data.frame(term = variables, estimate = unname(estimates)))

# ---- Beta regression, with a model of the precision

d <- reference_table("betareg/ReadingSkills")
mean_logit <- linear_predictor(~ dyslexia * iq, 1:4)
log_precision <- linear_predictor(~ dyslexia + iq, 5:7)
accuracy <- function(b, rows) plogis(mean_logit(b, rows))
log_likelihood <- function(b) {
  mu <- accuracy(b, d)
  precision <- exp(log_precision(b, d))
  sum(dbeta(d$accuracy, mu * precision, (1 - mu) * precision, log = TRUE))
}
fit <- maximum_likelihood(log_likelihood, c(coef(lm(qlogis(accuracy) ~ dyslexia * iq, d)), 2, 0, 0))
record("parts/beta-with-precision", average_effects(accuracy, c("dyslexia", "iq"), d, fit))

# ---- A heteroskedastic probit

d <- reference_table("AER/SwissLabor")
index <- linear_predictor(~ age + I(age^2) + youngkids + income, 1:5)
participates <- function(b, rows) pnorm(index(b, rows) / exp(b[6] * rows$youngkids + b[7] * (rows$foreign == "yes")))
plain <- tight_glm(participation ~ age + I(age^2) + youngkids + income, d, binomial("probit"))
fit <- maximum_likelihood(function(b) sum(dbinom(plain$y, 1, participates(b, d), log = TRUE)), c(coef(plain), 0, 0))
variables <- c("age", "youngkids", "income", "foreign")
record("parts/heteroskedastic-probit", average_effects(participates, variables, d, fit))

# ---- Partial proportional odds: living in the USA has a coefficient for each cut

d <- transform(reference_table("carData/WVS"), usa = factor(country == "USA"))
answers <- c("Too Little", "About Right", "Too Much")
probabilities <- function(b, rows) {
  eta <- b[1] * rows$age / 10 + b[2] * (rows$gender == "male")
  first <- plogis(b[3] - eta - b[5] * (rows$usa == "TRUE"))
  second <- plogis(b[4] - eta - b[6] * (rows$usa == "TRUE"))
  cbind(first, second - first, 1 - second)
}
observed <- cbind(seq_len(nrow(d)), match(d$poverty, answers))
log_likelihood <- function(b) sum(log(pmax(probabilities(b, d)[observed], 1e-300))) # a trial step may cross the cuts
fit <- maximum_likelihood(log_likelihood, c(0, 0, 0, 2, 0, 0))
rows <- lapply(1:3, function(k) average_effects(function(b, rows) probabilities(b, rows)[, k], "usa", d, fit))
record("parts/partial-proportional-odds", with_columns(do.call(rbind, rows), outcome = answers))

proportional <- function(b) log_likelihood(c(b, b[5]))
restricted <- maximum_likelihood(proportional, c(0, 0, 0, 2, 0))
statistic <- 2 * (log_likelihood(fit$b) - proportional(restricted$b))
record("paper/proportional-odds-test", data.frame(statistic, df = 1))
