"""Our maximum of a mixed model's likelihood beside lme4's and glmmTMB's, in seeded awkward problems.

python benchmarks/mixed_peaks.py RSCRIPT [PROBLEMS [FIRST SEED]]

Only like is held against like: Laplace's method with the observed curvature (glmmTMB, and lme4 under a canonical link),
quadrature with 15 points (lme4, with one random intercept), and REML (both).
"""

import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

import slopewise as sw

FAMILIES = ["logit", "logit", "logit", "probit", "cloglog", "poisson", "poisson", "negbin", "linear", "linear"]
TERMS = ["(1 | g)", "(1 | g)", "(1 + x | g)", "(1 | g) + (0 + x | g)", "(1 | g) + (1 | top)", "(1 | g) + (1 | other)"]
POINTS = 15
PEERS = f"""
suppressMessages({{library(lme4); library(glmmTMB)}})
jobs <- read.csv("jobs.csv")
height <- function(fit) tryCatch(suppressMessages(suppressWarnings(as.numeric(fit))), error = function(e) NA)
found <- lapply(seq_len(nrow(jobs)), function(k) {{
  d <- read.csv(paste0(jobs$seed[k], ".csv")); f <- as.formula(jobs$formula[k]); name <- jobs$family[k]
  family <- switch(name, poisson = poisson(), negbin = nbinom2(), linear = gaussian(), binomial(name))
  is_canonical <- name %in% c("logit", "poisson")
  # With more than one point lme4 leaves out the likelihood of the saturated model.
  saturated <- if (name == "poisson") sum(dpois(d$y, d$y, log = TRUE)) else 0
  data.frame(
    seed = jobs$seed[k],
    glmmTMB = height(-glmmTMB(f, d, family, REML = name == "linear")$fit$objective),
    lme4 = if (name == "linear") height(logLik(lmer(f, d)))
           else if (is_canonical) height(logLik(glmer(f, d, family))) else NA,
    lme4_points = if (is_canonical && jobs$is_single[k])
                    height(logLik(glmer(f, d, family, nAGQ = {POINTS})) + saturated) else NA)
}})
write.csv(do.call(rbind, found), "peers.csv", row.names = FALSE, na = "")
"""


def awkward(seed):
    """Few groups, tiny or unequal groups, rare outcomes, large or zero variances, and bad scales."""
    rng = np.random.default_rng(seed)
    family, terms = rng.choice(FAMILIES), rng.choice(TERMS)
    groups, size = [(5, 12), (8, 30), (12, 6), (40, 3), (80, 2), (25, 8)][rng.integers(6)]
    sizes = np.full(groups, size) if rng.random() < 0.5 else np.ceil(rng.lognormal(np.log(size), 0.9, groups))
    g = np.repeat(np.arange(groups), sizes.astype(int))
    top, other = g % max(3, groups // 4), rng.integers(0, 6, len(g))
    x, w = rng.normal(size=len(g)), rng.normal(size=groups)[g]
    effects = rng.normal(size=(4, max(groups, 6))) * rng.choice([0, 0.3, 1, 2, 3.5], (4, 1))
    eta = 0.6 * x + 0.4 * w + rng.choice([0, -1.5, -3]) + effects[0, g]
    eta += (
        ("x |" in terms) * effects[1, g] * x / 2
        + ("top" in terms) * effects[2, top]
        + ("other" in terms) * effects[3, other]
    )
    if family == "linear":
        y = (eta + rng.normal(size=len(g))) * rng.choice([1, 1e4, 1e-3])
    elif family in ("poisson", "negbin"):
        y = rng.poisson(np.exp(np.minimum(eta + 1, 9)) * (rng.gamma(2, 0.5, len(g)) if family == "negbin" else 1))
    else:
        y = (rng.random(len(g)) < special.expit(eta)) * 1
    x, w = x * rng.choice([1, 1, 1000, 0.001]), w + rng.choice([0, 0, 2000])
    return (
        pl.DataFrame({"y": y, "x": x, "w": w, "g": g, "top": top, "other": other}),
        f"y ~ x + w + {terms}",
        str(family),
    )


def peers(rscript, seeds):
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for seed in seeds:
            data, formula, family = awkward(seed)
            data.write_csv(Path(folder, f"{seed}.csv"))
            jobs.append(
                {"seed": seed, "formula": formula, "family": family, "is_single": int(formula.endswith("w + (1 | g)"))}
            )
        pl.DataFrame(jobs).write_csv(Path(folder, "jobs.csv"))
        Path(folder, "peers.R").write_text(PEERS)
        subprocess.run([rscript, "peers.R"], cwd=folder, check=True, capture_output=True)
        return pl.read_csv(Path(folder, "peers.csv"), schema_overrides=[pl.Int64] + [pl.Float64] * 3)


def ours(seed, points):
    data, formula, family = awkward(seed)
    options = {} if family == "linear" else {"quadrature": points}
    return sw.fit(formula, data, family, **options).statistics()["log_likelihood"]


def compare(theirs):
    counts = collections.Counter()
    for row in theirs.iter_rows(named=True):
        for peer, points in (("glmmTMB", 1), ("lme4", 1), ("lme4_points", POINTS)):
            if row[peer] is None or not np.isfinite(row[peer]):
                continue
            try:
                gap = ours(row["seed"], points) - row[peer]
            except sw.SlopewiseError as error:
                counts[peer, "refused"] += 1
                print(row["seed"], peer, error)
                continue
            counts[peer, "higher" if gap > 1e-3 else "equal" if gap > -1e-4 else "lower"] += 1
            if gap <= -1e-4:
                print(row["seed"], peer, f"lower by {-gap:.3g}", *awkward(row["seed"])[1:])
    for (peer, verdict), count in sorted(counts.items()):
        print(f"{peer:12} {verdict:8} {count:4}")


def main(rscript, problems=500, first=0):
    compare(peers(rscript, range(int(first), int(first) + int(problems))))


if __name__ == "__main__":
    main(*sys.argv[1:])
