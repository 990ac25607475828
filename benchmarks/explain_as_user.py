"""`Agent.explain` on scikit-learn models of a made-up lender, which share no code with `planted_falls`.

python -m benchmarks.explain_as_user [CASE ...] [--seed N] [--count N] [--verbose]
"""

import argparse
import tempfile
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn import ensemble, linear_model, neural_network
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from robust_agent import Agent

NUMBERS, WORDS = ["income", "age", "debt", "tenure", "heat", "visits"], ["channel", "city"]
TASKS, KINDS = ("binary", "regression", "multiclass"), ("linear", "boosted", "forest", "network")
CLASSES = {"binary": ["bad", "good"], "regression": [], "multiclass": ["a", "b", "c"]}
START = pd.Timestamp("2026-03-02", tz="UTC")


def inputs(rng, count):
    wealth, life = rng.normal(size=(2, count))
    return pd.DataFrame(
        {
            "income": np.exp(10.5 + 0.3 * wealth + 0.3 * rng.normal(size=count)),
            "age": (42 + 9 * life + 6 * rng.normal(size=count)).clip(18).round(),
            "debt": 0.4 - 0.08 * wealth + 0.1 * rng.normal(size=count),
            "tenure": 8 + 2.5 * life + 2 * rng.normal(size=count),
            "heat": rng.normal(15, 6, count),
            "visits": rng.poisson(4, count).astype(float),
            "channel": rng.choice(["web", "shop", "phone"], count, p=[0.5, 0.35, 0.15]),
            "city": rng.choice([f"c{its}" for its in range(12)], count),
        }
    )


def outcomes(task, rng, x, debt=1.0):
    """Those by phone are harder to foresee. `visits` and `city` do not matter."""
    first = (
        3.5 * (np.log(x.income) - 10.5) - 12 * debt * (x.debt - 0.4) + 0.25 * (x.heat - 15)
        + 0.4 * (x.tenure - 8) + x.channel.map({"web": 2, "shop": -2.5, "phone": 0})
    ).to_numpy()  # fmt: skip
    second = (0.2 * (x.age - 42) - 0.35 * (x.heat - 15) + 8 * debt * (x.debt - 0.4)).to_numpy()
    noise = np.where(x.channel == "phone", 4, 0.7)
    if task == "regression":
        return 100 + 10 * (first + noise * rng.normal(size=len(x)))
    if task == "binary":
        return np.where(first + noise * rng.logistic(size=len(x)) > 0, "good", "bad")
    merits = np.column_stack([first, second, 0 * first + 1]) + noise[:, None] * rng.gumbel(size=(len(x), 3))
    return np.array(CLASSES[task])[merits.argmax(1)]


@cache
def fitted(task, kind):
    rng, numeric = np.random.default_rng(0), task == "regression"
    model = {
        "linear": (linear_model.LogisticRegression, linear_model.Ridge),
        "boosted": (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
        "forest": (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
        "network": (neural_network.MLPClassifier, neural_network.MLPRegressor),
    }[kind][numeric]
    options = {
        "forest": {"n_estimators": 40, "min_samples_leaf": 3},
        "network": {"hidden_layer_sizes": (32,), "max_iter": 40, "learning_rate_init": 0.01},
    }.get(kind, {})
    coder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), WORDS),
    )
    x = inputs(rng, 6000)
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(coder, model(random_state=0, **options)).fit(x, outcomes(task, rng, x))


def later(x):
    return np.arange(len(x)) > 0.55 * len(x)


FAULTS = {
    "offset": ("heat", lambda x: x.assign(heat=x.heat + 14)),
    "mild": ("debt", lambda x: x.assign(debt=x.debt + 0.16)),
    "late": ("debt", lambda x: x.assign(debt=x.debt - 0.4 * later(x))),
    "gradual": ("heat", lambda x: x.assign(heat=x.heat + np.linspace(0, 25, len(x)))),
    "fahrenheit": ("heat", lambda x: x.assign(heat=x.heat * 1.8 + 32)),
    "cents": ("income", lambda x: x.assign(income=x.income * 100)),
    "some in cents": ("income", lambda x: x.assign(income=x.income * np.where(x.index % 3, 1, 100))),
    "some offset": ("heat", lambda x: x.assign(heat=x.heat + np.where(x.index % 5 > 1, 0, 20))),
    "segment": ("debt", lambda x: x.assign(debt=x.debt * np.where(x.channel == "web", 100, 1))),
    "wrong sign": ("debt", lambda x: x.assign(debt=-x.debt)),
    "shuffled": ("debt", lambda x: x.assign(debt=x.debt.to_numpy()[::-1])),
    "noise": ("debt", lambda x: x.assign(debt=x.debt + np.random.default_rng(0).normal(0, 0.3, len(x)))),
    "capped": ("heat", lambda x: x.assign(heat=x.heat.clip(upper=10))),
    "zero": ("debt", lambda x: x.assign(debt=0.0)),
    "missing": ("heat", lambda x: x.assign(heat=np.nan)),
    "swapped": ("age tenure", lambda x: x.assign(age=x.tenure, tenure=x.age)),
    "renamed": ("channel", lambda x: x.assign(channel=x.channel.str.upper())),
    "crossed": ("channel", lambda x: x.assign(channel=x.channel.replace({"web": "shop", "shop": "web"}))),
}
OTHERS = {"mix": "mix", "doubtful": "mix", "concept": "concept", "flipped": "concept", "none": None}
CASES = (*FAULTS, "two", "with concept", "real shift", *OTHERS)


class Lender:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.task, self.kind = rng.choice(TASKS).item(), rng.choice(KINDS).item()
        self.scored, self.dated, self.rows = rng.random() < 0.7, rng.random() < 0.5, rng.choice([2000, 8000])
        self.model = fitted(self.task, self.kind)

    def __str__(self):
        return f"{self.kind} {self.task}, {self.rows} rows{', no scores' * (not self.scored)}"

    def value(self, x, y):
        answers = self.model.predict(x)
        return np.sqrt(np.mean((answers - y) ** 2)) if self.task == "regression" else np.mean(answers == y)

    def window(self, case):
        """Inputs as logged, outcomes, and the true causes as (kind, inputs, effect)."""
        rng, task = self.rng, self.task
        x = inputs(rng, self.rows)
        y = outcomes(task, rng, x)
        clean = self.value(x, y)
        if case in FAULTS:
            names, fault = FAULTS[case]
            return fault(x), y, [("input", names, self.value(fault(x), y) - clean)]
        if case in ("two", "with concept"):
            first, other = FAULTS["offset"][1], ("input", "channel")
            x2, y2 = FAULTS["renamed"][1](x), y
            if case == "with concept":
                x2, y2, other = x, np.where(rng.random(len(y)) < 0.25, rng.permutation(y), y), ("concept", "")
            one, two, both = (self.value(*its) - clean for its in ((first(x), y), (x2, y2), (first(x2), y2)))
            # An input's effect is what mending it returns; two inputs share what they cost together.
            own = (one + both - two) / 2 if case == "two" else both - two
            causes = [("input", "heat", own), (*other, both - own)]
            return first(x2), y2, sorted(causes, key=lambda its: -abs(its[2]))
        if case == "mix":
            x["channel"] = rng.choice(["web", "shop", "phone"], len(x), p=[0.2, 0.15, 0.65])
        if case == "doubtful":
            pool = inputs(rng, 4 * len(x))
            doubt = (
                self.model.predict(pool) if task == "regression" else -self.model.predict_proba(pool).max(1)
            )
            x = pool.iloc[np.sort(np.argsort(doubt)[-len(x) :])].reset_index(drop=True)
        if case == "real shift":
            x["heat"] += 5
        y = outcomes(task, rng, x, debt=-1 if case == "concept" else 1)
        if case == "flipped":
            y = np.where(rng.random(len(y)) < 0.3, rng.permutation(y), y)
        kind = OTHERS.get(case, "mix")
        return x, y, [(kind, "", self.value(x, y) - clean)] if kind else []

    def logged(self, x, y, start):
        stamps = pd.date_range(start, start + pd.Timedelta(days=7), len(x) + 1)[:-1].floor("s")
        rows = x.assign(prediction=self.model.predict(x), outcome=y, timestamp=stamps)
        if self.scored and self.task != "regression":
            chances = self.model.predict_proba(x).T
            names = ["score"] if self.task == "binary" else [f"score_{its}" for its in CLASSES[self.task]]
            rows = rows.assign(**dict(zip(names, chances[-len(names) :], strict=True)))
        return rows

    def explained(self, x, y, labelled):
        before = inputs(self.rng, self.rows)
        reference = self.logged(before, outcomes(self.task, self.rng, before), START - pd.Timedelta(days=7))
        window = self.logged(x, y, START)
        # A harmless input, which moves most.
        reference["build"], window["build"] = (self.rng.normal(its, 1, self.rows) for its in (0, 6))
        model = {"task": self.task, "reference": "reference.parquet"}
        model |= {"classes": CLASSES[self.task]} if CLASSES[self.task] else {}
        model |= {"positive": "good"} if self.task == "binary" else {}
        with tempfile.TemporaryDirectory() as folder:
            reference.drop(columns=[] if self.dated else "timestamp").to_parquet(
                Path(folder, model["reference"])
            )
            path = Path(folder, "robust-agent.yaml")
            path.write_text(
                yaml.safe_dump({"database": f"sqlite:///{folder}/db", "models": {"loans": model}})
            )
            with Agent.open(path) as agent:
                agent.ingest("loans", window if labelled else window.drop(columns="outcome"))
                return agent.explain("loans", "2026-03-02", "2026-03-09"), self.value(
                    before, reference.outcome
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5, help="Of each case.")
    parser.add_argument("--verbose", action="count", default=0, help="Print the misses; twice, everything.")
    parser.add_argument("--unlabelled", action="store_true")
    options, table = parser.parse_args(), defaultdict(Counter)
    for case in options.cases:
        for seed in range(options.seed, options.seed + options.count):
            lender = Lender([seed, CASES.index(case)])
            x, y, causes = lender.window(case)
            found, was = lender.explained(x, y, not options.unlabelled)
            first, (kind, names, size) = next(iter(found.causes), None), next(iter(causes), (None, "", 0))
            if kind and (size / was / 5 if lender.task == "regression" else -size) < 0.04:
                row, right = "too small to count", not first or first.kind == kind
                close = right
            else:
                row, right = (
                    case,
                    (first and first.kind) == kind and (not names or first.input in names.split()),
                )
                close = right and (not kind or abs(first.effect / size - 1) <= 0.2)
            for its in (row, *["all falls"] * (row == case != "none")):
                table[its].update(windows=1, right=int(right), close=int(close))
            if options.verbose > (right if options.unlabelled else close):
                print(f"{case} {seed}: {lender}, fit {found.fit}, truly {kind} {size:.3g}\n    {found}")
    print("| Case | Windows | Right | And within 20% |")
    for case, counts in table.items():
        print(f"| {case} | {counts['windows']} | {counts['right']} | {counts['close']} |")


if __name__ == "__main__":
    main()
