# What the other scripts share: tight fits, numerical derivatives, the delta method, and the way results leave R.
# `recompute.py` runs each script after this one, in a folder that holds the tables as CSV files.

suppressMessages({
  library(marginaleffects)
  library(numDeriv)
  library(sandwich)
})
invisible(Sys.setlocale("LC_COLLATE", "C")) # sorts levels as Python does
options(marginaleffects_safe = FALSE)

# ---- Tables in, results out

# The table that a case names as its `data`.
reference_table <- function(name) {
  read.csv(paste0(sub("/", "-", name), ".csv"), stringsAsFactors = TRUE, na.strings = "")
}

# Gives the rows of the case with this id, under slopewise's names for the columns.
record <- function(id, rows) {
  rows <- as.data.frame(rows)
  names(rows) <- sub("^group$", "outcome", gsub(".", "_", names(rows), fixed = TRUE))
  line <- jsonlite::toJSON(list(id = id, rows = rows), auto_unbox = TRUE, digits = NA)
  cat(line, "\n", file = "results.jsonl", append = TRUE)
}

# The rows, with these columns added or replaced.
with_columns <- function(rows, ...) {
  rows <- as.data.frame(rows)
  rows[names(list(...))] <- list(...)
  rows
}

# The first three of a result's rows, numbered from 0.
first_rows <- function(result) with_columns(as.data.frame(result)[1:3, ], rowid = 0:2)

coefficient_rows <- function(m, terms, V = vcov(m)) {
  data.frame(term = terms, estimate = unname(coef(m)[terms]), std.error = unname(sqrt(diag(V))[terms]))
}

# ---- Fits

tight <- glm.control(epsilon = 1e-14, maxit = 200)

# glm() reports the covariance of its last iterate but one, so this fits again from the solution.
tight_glm <- function(formula, d, family = binomial(), weights = NULL) {
  arguments <- list(formula, family, d, weights = weights, control = tight)
  do.call("glm", c(arguments, list(start = coef(do.call("glm", arguments)))))
}

# The inverse of a glm's observed information. vcov() inverts the expected one, which differs under other links than
# the canonical.
observed_vcov <- function(m, dispersion = 1) {
  X <- model.matrix(m)
  family <- family(m)
  score <- function(b) {
    eta <- drop(X %*% b)
    mu <- family$linkinv(eta)
    drop(crossprod(X, (m$y - mu) * family$mu.eta(eta) / family$variance(mu)))
  }
  information <- -jacobian(score, coef(m))
  V <- dispersion * solve((information + t(information)) / 2)
  dimnames(V) <- dimnames(vcov(m))
  V
}

# Any likelihood, by the definition: climb, polish by Newton's method, and invert the observed information.
maximum_likelihood <- function(log_likelihood, start) {
  control <- list(fnscale = -1, maxit = 2000, reltol = 1e-13)
  b <- optim(start, log_likelihood, method = "BFGS", control = control)$par
  information <- function(b) -hessian(log_likelihood, b, method.args = list(d = 0.02, eps = 0.002, zero.tol = 0.1))
  for (step in 1:2) b <- b + solve(information(b), grad(log_likelihood, b))
  list(b = unname(b), V = solve(information(b)))
}

# A model's parameters and their covariance, as maximum_likelihood() gives them.
fit_of <- function(m, V = vcov(m)) list(b = coef(m), V = V)

# ---- Effects by marginaleffects

# Its default derivatives are good to about four digits, and Richardson's to about eight.
precisely <- function(verb, ...) verb(..., numderiv = "richardson")

# ---- Effects by the definition
# A `prediction` is a function of the parameters `b` and some rows, with a number for each row.

prediction_of <- function(m) {
  function(b, rows) {
    m$coefficients <- b
    unname(predict(m, rows, type = "response"))
  }
}

# The linear predictor of a one-sided formula, whose coefficients are `b[positions]`.
linear_predictor <- function(formula, positions) {
  function(b, rows) drop(model.matrix(formula, rows) %*% b[positions])
}

# The derivative in a variable, by a centred difference of five points.
slope_of <- function(prediction, variable, step = 2e-3) {
  function(b, rows) {
    at <- function(steps) {
      rows[[variable]] <- rows[[variable]] + steps * step
      prediction(b, rows)
    }
    (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)
  }
}

change_of <- function(prediction, variable, from, to) {
  function(b, rows) {
    at <- function(value) {
      rows[[variable]][] <- value
      prediction(b, rows)
    }
    at(to) - at(from)
  }
}

# A number's slope, or a factor's change from its first level to its second.
effect_of <- function(prediction, variable, d) {
  x <- d[[variable]]
  if (is.factor(x)) {
    change_of(prediction, variable, levels(x)[1], levels(x)[2])
  } else {
    slope_of(prediction, variable, 2e-3 * sd(x))
  }
}

jacobian_at <- function(f, b) jacobian(f, b, method.args = list(d = 0.02, eps = 0.002))

# A function of the parameters, with its standard errors.
delta_method <- function(f, fit) {
  J <- jacobian_at(f, fit$b)
  data.frame(estimate = unname(f(fit$b)), std.error = sqrt(rowSums((J %*% fit$V) * J)))
}

average <- function(prediction, d, fit) delta_method(function(b) mean(prediction(b, d)), fit)

average_effects <- function(prediction, variables, d, fit) {
  rows <- lapply(variables, function(variable) average(effect_of(prediction, variable, d), d, fit))
  with_columns(do.call(rbind, rows), term = variables)
}

# ---- Limits

# Limits that are symmetric on another scale, whose derivative is `gradient`.
limits_on <- function(result, scale, inverse, gradient) {
  half <- qnorm(0.975) * result$std.error * gradient(result$estimate)
  centre <- scale(result$estimate)
  with_columns(result, conf.low = inverse(centre - half), conf.high = inverse(centre + half))
}

logit_limits <- function(result) limits_on(result, qlogis, plogis, function(p) 1 / (p * (1 - p)))

# For a ratio, which is tested against 1.
log_limits <- function(result) {
  z <- log(result$estimate) * result$estimate / result$std.error
  with_columns(limits_on(result, log, exp, function(x) 1 / x), p.value = 2 * pnorm(-abs(z)))
}

t_limits <- function(result, df) {
  half <- qt(0.975, df) * result$std.error
  with_columns(
    result,
    df = df, conf.low = result$estimate - half, conf.high = result$estimate + half,
    p.value = 2 * pt(-abs(result$estimate / result$std.error), df)
  )
}

# Where the limits of b[1] + b[2] x meet 0, for this critical value: the roots of a quadratic (Fieller 1954).
fieller <- function(b, V, critical) {
  products <- outer(b, b) - critical^2 * V
  sort(Re(polyroot(c(products[1, 1], 2 * products[1, 2], products[2, 2]))))
}

# ---- Sampling of the rows

# A weighted average over the rows `inside`, and each row's influence on it: through the row's own value, and through
# the coefficients. For a glm with its canonical link, fitted with these weights.
average_with_influence <- function(prediction, m, d, weights, inside = TRUE) {
  shares <- weights * inside / sum(weights * inside)
  mean_at <- function(b) sum(shares * prediction(b, d))
  X <- model.matrix(m)
  information <- crossprod(X * sqrt(weights * family(m)$variance(fitted(m))))
  scores <- X * weights * (m$y - fitted(m))
  own <- shares * (prediction(coef(m), d) - mean_at(coef(m)))
  list(estimate = mean_at(coef(m)), influence = own + drop(scores %*% solve(information, grad(mean_at, coef(m)))))
}
