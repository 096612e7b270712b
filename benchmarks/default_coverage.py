"""How often the default 95% interval covers the truth, on data where textbook errors do not. Prints a Markdown table.

In most designs the treatment `t` has no effect, so its true average effect is 0 whatever the link, and a joint test
of it and `u` should reject in 5% of samples. The seeds are fixed; --seed gives other samples.
"""

import argparse
import multiprocessing
import os
import zlib

import numpy as np
from scipy.special import expit

os.environ["SLOPEWISE_THREADS"] = "1"
import slopewise as sw


def outcome(rng, family, eta):
    noise = rng.logistic(size=len(eta))
    if family == "linear":
        return eta + noise
    if family in ("poisson", "negbin"):
        return rng.poisson(np.exp(0.5 + eta / 2) * rng.gamma(3, 1 / 3, len(eta)))
    if family == "multinomial":
        return (np.column_stack([0 * eta, eta, -eta / 2]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
    return np.digitize(eta + noise, [-1, 0, 1] if family.startswith("ordered") else [0.3])


def clustered(sizes, treated=0.5, family="logit", spread=0.7):
    """`t` is given to whole clusters, and `u` varies both between and within them."""

    def draw(rng):
        counts = sizes(rng) if callable(sizes) else np.array(sizes)
        g, clusters = np.repeat(np.arange(len(counts)), counts), len(counts)
        is_treated = rng.permutation(clusters) < (treated if treated >= 1 else treated * clusters)
        x, u = rng.normal(size=len(g)), rng.normal(size=clusters)[g] / 2 + rng.normal(size=len(g))
        y = outcome(rng, family, x / 2 + spread * rng.normal(size=clusters)[g])
        return {"y": y, "t": is_treated[g] * 1, "u": u, "x": x, "g": g}, family, {"vcov": "~g"}

    return draw


def two_way(firms, years, family, spreads=(0.7, 0.7)):
    def draw(rng):
        firm, year = np.divmod(np.arange(firms * years * 2) // 2, years)

        def shocks(sizes=(1, 1)):
            return sizes[0] * rng.normal(size=firms)[firm] + sizes[1] * rng.normal(size=years)[year]

        t, u, x = (shocks() / 2 + rng.normal(size=len(firm)) for _ in range(3))
        y = outcome(rng, family, x / 2 + shocks(spreads))
        return {"y": y, "t": t, "u": u, "x": x, "firm": firm, "year": year}, family, {"vcov": "~firm+year"}

    return draw


def independent(rows, kind, strength=1.0):
    def draw(rng):
        x, u, t = rng.normal(size=rows), rng.normal(size=rows), (rng.random(rows) < 0.3) * 1
        data, lumps = {"t": t, "u": u, "x": x}, strength * rng.normal(size=rows)
        if kind == "trials":
            n = rng.integers(5, 80, rows)
            return data | {"y": rng.binomial(n, expit(x / 2 + lumps)), "n": n}, "logit", {"trials": "n"}
        if kind in ("poisson", "hurdle_poisson"):
            return data | {"y": rng.poisson(np.exp(1 + x / 3 + lumps))}, kind, {}
        if kind == "weights":
            return data | {"y": outcome(rng, "logit", x / 2), "w": np.exp(lumps)}, "logit", {"sample_weights": "w"}
        # A small group in which the outcome is as uncertain as can be, among rows in which it is rare.
        t = (rng.random(rows) < 0.1) * 1
        return data | {"t": t, "y": (rng.random(rows) < np.where(t, 0.5, 0.05)) * 1}, "linear", {"truth": 0.45}

    return draw


def own_effects(clusters, periods, family):
    """With a dummy for each cluster. The estimate is the average prediction, whose truth is the population's mean."""

    def draw(rng):
        g = np.repeat(np.arange(clusters), periods)
        x, t, u = rng.normal(size=(3, len(g)))
        eta = x / 3 + rng.normal(size=clusters)[g] / 3
        y, truth = (
            (rng.poisson(np.exp(2 + eta)), np.exp(2 + 1 / 9))
            if family == "poisson"
            else (eta + rng.normal(size=len(g)), 0)
        )
        return {"y": y, "t": t, "u": u, "x": x, "g": g}, family, {"vcov": "~g", "dummies": True, "truth": truth}

    return draw


def unequal(count, spread=1.0):
    return lambda rng: 3 + np.round(20 * np.exp(spread * rng.normal(size=count))).astype(int)


DESIGNS = {
    "Overdispersed trials, 200 rows": independent(200, "trials"),
    "Slightly overdispersed trials, 60 rows": independent(60, "trials", 0.2),
    "Overdispersed Poisson counts, 300 rows": independent(300, "poisson", 0.7),
    "Slightly overdispersed Poisson counts, 150 rows": independent(150, "poisson", 0.3),
    "True Poisson counts, 150 rows": independent(150, "poisson", 0),
    "Hurdle Poisson on overdispersed counts, 400 rows": independent(400, "hurdle_poisson", 0.7),
    "A linear model of a 0/1 outcome, 400 rows": independent(400, "linear"),
    "Skewed sampling weights, 400 rows": independent(400, "weights"),
    "Very skewed sampling weights, 3,000 rows": independent(3000, "weights", 1.6),
    "8 clusters, logit": clustered([40] * 8),
    "8 clusters, linear": clustered([40] * 8, family="linear"),
    "25 unequal clusters, logit": clustered(unequal(25)),
    "25 unequal clusters, Poisson": clustered(unequal(25), family="poisson"),
    "4 treated of 60 clusters, logit": clustered([25] * 60, 4),
    "4 treated of 60 clusters, linear": clustered([25] * 60, 4, "linear"),
    "1 treated of 40 clusters, logit": clustered([25] * 40, 1),
    "12 clusters, multinomial": clustered([50] * 12, family="multinomial"),
    "15 unequal clusters, ordered": clustered(unequal(15, 0.6), family="ordered_logit"),
    "6 treated of 30 clusters, negative binomial": clustered([20] * 30, 6, "negbin"),
    "8 treated of 1,500 clusters, linear": clustered([4] * 1500, 8, "linear"),
    "Two ways, 30 by 8, linear": two_way(30, 8, "linear"),
    "Two ways, 12 by 12, logit": two_way(12, 12, "logit"),
    "Two ways, 50 by 10, no shocks by year": two_way(50, 10, "linear", (0.7, 0)),
    "Two ways, 20 by 20, no shocks": two_way(20, 20, "logit", (0, 0)),
    "A dummy for each of 30 clusters, Poisson": own_effects(30, 7, "poisson"),
    "A dummy for each of 12 clusters, linear": own_effects(12, 10, "linear"),
}


def _covers(result, truth):
    """The share of its rows that do, or NaN where the limits are null."""
    low, high = result["conf_low"].to_numpy(), result["conf_high"].to_numpy()
    return np.nan if np.isnan(low).any() else np.mean((low <= truth) & (truth <= high))


def one_sample(job):
    """Coverage by default and by the textbook formula, and whether the joint test rejects."""
    name, seed = job
    data, family, options = DESIGNS[name](np.random.default_rng([seed, zlib.crc32(name.encode())]))
    truth, has_dummies = options.pop("truth", 0), options.pop("dummies", False)
    textbook = "CR1" + options["vcov"] if "vcov" in options else "model"
    try:
        model = sw.fit("y ~ t + u + x" + (" + C(g)" if has_dummies else ""), data, family, **options)
    except sw.SlopewiseError:
        return np.nan, np.nan, np.nan
    ask = (
        (lambda vcov: sw.avg_predictions(model, vcov=vcov))
        if has_dummies
        else (lambda vcov: sw.avg_slopes(model, "t", vcov=vcov))
    )
    try:
        rejects = (
            np.nan if truth and not has_dummies else sw.hypotheses(model, ["t", "u"], joint=True)["p_value"][0] < 0.05
        )
    except sw.SlopewiseError:
        rejects = np.nan
    return _covers(ask(None), truth), _covers(ask(textbook), truth), rejects


def shown(values):
    known = values[~np.isnan(values)]
    if not len(known):
        return "null"
    return f"{100 * known.mean():.1f}" + (f" ({len(values) - len(known)} null)" if len(known) < len(values) else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", default="", help="only the designs whose name holds this text")
    given = parser.parse_args()
    print('| Design | Default | `"model"` or `"CR1"` | Joint test rejects |\n|---|--:|--:|--:|')
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in (name for name in DESIGNS if given.k in name):
            jobs = [(name, given.seed * given.samples + number) for number in range(given.samples)]
            found = np.array(pool.map(one_sample, jobs, chunksize=25), dtype=float)
            print("|", " | ".join([name, *map(shown, found.T)]), "|", flush=True)


if __name__ == "__main__":
    main()
