"""Models with known inputs and outcomes, and falls of known cause and size, for `benchmarks.explain`."""

import warnings
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neural_network import MLPRegressor

from benchmarks.drift.logs import load
from robust_agent.config.schema import Features, Model

TASKS = ("binary", "regression", "multiclass", "multilabel")
NUMBERS = {
    "humidity": (55, 12),
    "heat": (18, 7),
    "load": (300, 80),
    "age": (40, 11),
    "spend": (0, 1),
    "tilt": (0, 2),
}
CATEGORIES = {"region": ["north", "south", "east", "west"], "plan": ["free", "team", "firm"]}
START = datetime(2026, 3, 2, tzinfo=UTC)
FAULTS = ("offset", "scale", "unit", "stuck", "missing", "noise", "swapped", "renamed")
CAUSES = (*FAULTS, "late", "segment", "two", "mix", "concept", "version")


class Predictor:
    """A network or boosted trees, fitted to logits or numbers. It reads a missing value as 0."""

    def __init__(self, rows, features, targets, trees, seed):
        self.features, self.levels = (
            features,
            {name: sorted(set(rows[name].drop_nulls())) for name in features.categorical},
        )
        numbers = rows.select(features.numeric).to_numpy()
        self.centre, self.unit = np.nanmean(numbers, 0), np.nanstd(numbers, 0) + 1e-9
        self.level, self.size = targets.mean(0), targets.std()
        x, y = self.encoded(rows), (targets - self.level) / self.size
        with warnings.catch_warnings(action="ignore"):
            if trees:
                self.parts = [
                    HistGradientBoostingRegressor(max_iter=40, learning_rate=0.2, max_leaf_nodes=16).fit(
                        x, its
                    )
                    for its in y.T
                ]
            else:
                network = MLPRegressor(
                    hidden_layer_sizes=(32, 16), learning_rate_init=0.01, max_iter=15, random_state=seed
                )
                self.parts = [network.fit(x, y if y.shape[1] > 1 else y[:, 0])]

    def encoded(self, rows):
        numbers = (np.nan_to_num(rows.select(self.features.numeric).to_numpy()) - self.centre) / self.unit
        flags = [
            rows[name].eq_missing(its).to_numpy() for name, levels in self.levels.items() for its in levels
        ]
        return np.column_stack([numbers, *flags])

    def __call__(self, rows):
        x = self.encoded(rows)
        return np.column_stack([its.predict(x) for its in self.parts]) * self.size + self.level


@dataclass
class World:
    name: str
    model: Model
    predictor: Predictor
    reference: pl.DataFrame
    window: pl.DataFrame
    """Both with their true inputs and outcomes, and no answers."""
    scored: bool = True

    @property
    def metric(self):
        return self.model.as_task().watched[0]

    def answered(self, rows, output=None):
        output, classes = self.predictor(rows) if output is None else output, np.array(self.model.classes)
        if self.model.task == "regression":
            return rows.with_columns(prediction=output[:, 0])
        chances = softmax(output, 1) if self.model.task == "multiclass" else expit(output)
        scores = {f"score_{name}": its for name, its in zip(classes, chances.T, strict=False)}
        if self.model.task == "binary":
            negative = next(name for name in classes if name != self.model.positive)
            answers, scores = (
                np.where(chances[:, 0] > 0.5, self.model.positive, negative),
                {"score": chances[:, 0]},
            )
        else:
            answers = (
                classes[chances.argmax(1)]
                if self.model.task == "multiclass"
                else sets(chances > 0.5, classes)
            )
        return rows.with_columns(prediction=pl.Series(answers), **(scores if self.scored else {}))

    def value(self, answered):
        """By scikit-learn."""
        rows = answered.drop_nulls("outcome")
        pair = [rows[name] for name in ("outcome", "prediction")]
        weights = rows["sample_weight"].to_numpy() if "sample_weight" in rows.columns else None
        if self.model.task == "multilabel":
            flags = (
                np.column_stack([its.list.contains(name) for name in self.model.classes]) for its in pair
            )
            return metrics.f1_score(*flags, average="micro", sample_weight=weights)
        if self.model.task == "regression":
            return metrics.root_mean_squared_error(*(its.to_numpy() for its in pair), sample_weight=weights)
        return np.average((pair[0] == pair[1]).to_numpy(), weights=weights)

    def harm(self, change, was):
        """In points, or for RMSE so that a rise of a quarter is like 5 points."""
        return change / was / 5 if self.model.task == "regression" else -change


def sets(flags, classes):
    return pl.Series([classes[row].tolist() for row in flags], dtype=pl.List(pl.String))


class Simulation:
    """Correlated inputs that wander from day to day, and outcomes that follow a random network."""

    def __init__(self, seed):
        rng, self.task = np.random.default_rng([seed, 1]), TASKS[seed % 4]
        self.seed, self.loadings = seed, rng.normal(size=(2, len(NUMBERS))) * 0.7
        width, outputs = len(NUMBERS) + sum(map(len, CATEGORIES.values())), 3 if "multi" in self.task else 1
        self.first = rng.normal(size=(width, 8)) * 0.4 * rng.uniform(0.4, 1.4, (width, 1))
        self.first[len(NUMBERS) :] *= 2
        self.second = rng.normal(size=(8, outputs))
        self.features = Features(numeric=tuple(NUMBERS), categorical=tuple(CATEGORIES))
        classes = {"binary": ("no", "yes"), "regression": ()}.get(self.task, ("a", "b", "c"))
        self.model = Model(task=self.task, classes=classes, positive="yes" if self.task == "binary" else None)
        self.level, self.size = 0, 1
        self.size, self.level = (its := self.rows(rng, 4000, 0, 40)[1]).std(0).mean() / 5, its.mean(0)
        rows, truth = self.rows(rng, 4000, 0, 40)
        self.predictor = Predictor(
            rows, self.features, truth + rng.normal(size=truth.shape), seed % 3 == 2, seed
        )

    def rows(self, rng, count, first_day, days):
        times = np.sort(rng.uniform(0, days, count))
        factors = rng.normal(size=(count, 2)) + 0.2 * rng.normal(size=(days, 2))[times.astype(int)]
        z = (factors @ self.loadings + rng.normal(size=(count, len(NUMBERS)))) / np.sqrt(
            1 + (self.loadings**2).sum(0)
        )
        columns = {
            name: mean + sd * its for (name, (mean, sd)), its in zip(NUMBERS.items(), z.T, strict=True)
        }
        columns["spend"], flags = 50 * np.exp(0.5 * columns["spend"]), []
        for name, levels in CATEGORIES.items():
            places = (
                rng.gumbel(size=(count, len(levels))) + np.arange(len(levels)) * (0.3 * factors[:, :1] - 0.25)
            ).argmax(1)
            columns[name] = np.array(levels)[places]
            flags.append(np.eye(len(levels))[places])
        truth = (np.tanh(np.hstack([z, *flags]) @ self.first) @ self.second - self.level) / self.size
        stamps = (
            pl.Series((START.timestamp() + (first_day + times) * 86400) * 1e6)
            .cast(pl.Int64)
            .cast(pl.Datetime("us", "UTC"))
        )
        return pl.DataFrame(columns).with_columns(timestamp=stamps, outcome=self.outcomes(rng, truth)), truth

    def outcomes(self, rng, truth):
        classes = np.array(self.model.classes)
        if self.task == "regression":
            return pl.Series(truth[:, 0] + rng.normal(size=len(truth)) * (1 + np.abs(truth[:, 0]) / 5))
        if self.task == "multiclass":
            return pl.Series(classes[(truth + rng.gumbel(size=truth.shape)).argmax(1)])
        flags = truth + rng.logistic(size=truth.shape) > 0
        return (
            sets(flags, classes) if self.task == "multilabel" else pl.Series(classes[flags[:, 0].astype(int)])
        )

    def world(self, rng):
        reference, window = self.rows(rng, 6000, 0, 28)[0], self.rows(rng, 7000, 28, 7)[0]
        if rng.random() < 0.2:
            reference = reference.drop("timestamp")
        if rng.random() < 0.2:
            window = window.with_columns(sample_weight=rng.choice([1.0, 4.0], window.height))
        name = f"{self.task} {'trees' if self.seed % 3 == 2 else 'network'}"
        return World(name, self.model, self.predictor, reference, window, scored=rng.random() > 0.25)


simulation = cache(Simulation)


@cache
def real(folder: Path, trees: bool):
    """The log, and a model that can be asked again, fitted to its logged answers."""
    log = load(folder)
    rows, task = (
        pl.concat([log.earlier, log.served], how="diagonal_relaxed").sample(8000, seed=0),
        log.model.task,
    )
    names = (
        ["score"] if task == "binary" else [f"score_{name}" for name in log.model.classes] or ["prediction"]
    )
    targets = rows.select(names).to_numpy()
    if task != "regression":
        chances = targets.clip(1e-4, 1 - 1e-4)
        targets = np.log(chances) - (
            np.log(chances).mean(1, keepdims=True) if task == "multiclass" else np.log1p(-chances)
        )
    return log, Predictor(rows, log.features, targets, trees, 0)


def real_world(folder, rng, trees, rows=1500):
    """A stretch of the log with its real outcomes. The reference is its own, or the rows before."""
    log, predictor = real(folder, trees)
    kept = ["timestamp", "outcome", *log.features.names]
    start = rng.integers(4000, log.served.height - rows)
    reference = log.earlier if rng.random() < 0.5 else log.served[start - 4000 : start]
    name = f"{folder.name} {'trees' if trees else 'network'}"
    return World(
        name, log.model, predictor, reference.select(kept), log.served[start : start + rows].select(kept)
    )


def redrawn(world, rng):
    """The same inputs, with outcomes drawn around the model's answers: its concept never changes."""
    task = world.model.task
    spread = world.predictor(world.reference).std()

    def drawn(rows):
        output = world.predictor(rows)
        noise = {
            "regression": rng.normal(0, spread / 3, output.shape),
            "multiclass": rng.gumbel(size=output.shape),
        }
        truth = world.answered(rows, output + noise.get(task, rng.logistic(size=output.shape)))
        return rows.with_columns(outcome=truth["prediction"])

    return replace(world, reference=drawn(world.reference), window=drawn(world.window))


def dealt(world, rng):
    """The same rows, with each day given to the reference or to the window by lot."""
    rows = pl.concat([world.reference, world.window]).sort("timestamp")
    days = rows["timestamp"].dt.date().rank("dense").to_numpy() - 1
    is_now = pl.Series(rng.permutation(days.max() + 1)[days] <= days.max() // 4)
    return replace(world, reference=rows.filter(~is_now), window=rows.filter(is_now))


@dataclass
class Fall:
    rows: pl.DataFrame
    """As logged."""
    causes: list[tuple[str, set[str], float]] = field(default_factory=list)
    """The kind, the inputs that it is right to name, and the effect. Largest first."""
    note: str = ""


def broken(world, rng, fault, rows, where=None):
    """The rows with one fault, and the inputs that it touches."""
    features = world.predictor.features
    name, other = map(str, rng.choice(features.numeric, 2, replace=False))
    if fault == "renamed" or (fault in ("missing", "stuck") and features.categorical and rng.random() < 0.25):
        name = str(rng.choice(features.categorical))
        wrong = {
            "renamed": pl.col(name) + "_v2",
            "missing": pl.lit(None),
            "stuck": pl.lit(rng.choice(world.predictor.levels[name])),
        }
    else:
        x, size = pl.col(name), world.reference[name].std()
        wrong = {
            "offset": x + size * rng.uniform(0.8, 2.5) * rng.choice([-1, 1]),
            "scale": x * rng.choice([0.01, 0.3, 2.2, 10, 1000]),
            "unit": x * 1.8 + size * 4,
            "stuck": pl.lit(rows[name].drop_nulls()[int(rng.integers(100))]),
            "missing": pl.when(pl.Series(rng.random(rows.height) > rng.uniform(0.3, 1.2))).then(x),
            "noise": x + pl.Series(rng.normal(size=rows.height) * size * rng.uniform(1, 3)),
            "swapped": pl.col(other),
        }
    columns = {name: wrong[fault]} | ({other: pl.col(name)} if fault == "swapped" else {})
    where = pl.lit(True) if where is None else where
    return rows.with_columns(
        pl.when(where).then(its).otherwise(key).alias(key) for key, its in columns.items()
    ), set(columns)


def plant(world: World, rng, cause) -> Fall:
    rows, features = world.window, world.predictor.features
    clean = world.answered(rows)

    def effect(of):
        return world.value(of) - world.value(clean)

    if cause in ("mix", "concept", "version"):
        changed = {"mix": harder, "concept": relabelled, "version": retrained}[cause](world, rng, clean)
        return Fall(changed, [("mix" if cause == "mix" else "concept", set(), effect(changed))])
    where, faults = None, [its for its in FAULTS if its != "renamed" or features.categorical]
    if cause == "late":
        where = pl.int_range(pl.len()) >= rows.height * rng.uniform(0.3, 0.75)
    if cause == "segment":
        name = str(rng.choice(features.categorical))
        where = rows[name].eq_missing(rows[name][[int(rng.integers(rows.height))]])
    fault = cause if cause in FAULTS else rng.choice(faults)
    first, inputs = broken(world, rng, fault, rows, where)
    one = effect(world.answered(first))
    if cause != "two":
        return Fall(world.answered(first), [("input", inputs, one)], fault)
    second, others = broken(world, rng, other := rng.choice(faults), rows)
    both = world.answered(first.with_columns(second.select(others)))
    two, total = effect(world.answered(second)), effect(both)
    causes = [("input", inputs, (one + total - two) / 2), ("input", others, (two + total - one) / 2)]
    causes.sort(key=lambda its: -abs(its[2]))
    # Neither is trifling, and one is clearly the first.
    return Fall(
        both,
        causes if not inputs & others and 0.25 < causes[1][2] / (causes[0][2] or 1) < 0.8 else [],
        f"{fault}+{other}",
    )


def harder(world, rng, clean):
    """Fewer easy cases: by the model's own doubt, or by an input. No outcome is looked at."""
    output = world.predictor(clean)
    if rng.random() < 0.4:
        key = clean[str(rng.choice(world.predictor.features.numeric))].fill_null(0).to_numpy() * rng.choice(
            [-1, 1]
        )
    elif world.model.task == "multiclass":
        key = -softmax(output, 1).max(1)
    else:
        key = np.abs(output).sum(1) * (1 if world.model.task == "regression" else -1)
    ranks = key.argsort().argsort() / len(key)
    return clean.filter(rng.random(len(key)) < ranks ** rng.uniform(1, 4))


def relabelled(world, rng, clean):
    """Some rows get another row's outcome: at random, or above a value of an input."""
    values = clean[str(rng.choice(world.predictor.features.numeric))]
    chosen = (
        pl.Series(rng.random(clean.height) < rng.uniform(0.15, 0.5))
        if rng.random() < 0.5
        else values > values.quantile(0.65)
    )
    if world.model.task == "regression" and rng.random() < 0.5:
        return clean.with_columns(pl.col("outcome") + clean["outcome"].std() * rng.uniform(0.3, 0.8))
    return clean.with_columns(pl.when(chosen).then(pl.col("outcome").shuffle(seed=1)).otherwise("outcome"))


def retrained(world, rng, clean):
    """From some row on, a version that has learned one input backwards."""
    name = str(rng.choice(world.predictor.features.numeric))
    is_new = np.arange(clean.height) >= clean.height * rng.choice([0, 0.5])
    mirrored = world.predictor(
        clean.with_columns((2 * world.reference[name].mean() - pl.col(name)).alias(name))
    )
    output = np.where(is_new[:, None], mirrored, world.predictor(clean))
    return world.answered(clean, output).with_columns(version=pl.Series(np.where(is_new, "v2", "v1")))


def with_harmless(world, rng, reference, rows):
    """One more input, which the model ignores, goes with another, and moves by four standard deviations."""
    name = world.predictor.features.numeric[0]
    like = (pl.col(name).fill_null(0) - world.reference[name].mean()) / world.reference[name].std()
    true = rows.select("timestamp").join(
        world.window.unique("timestamp"), on="timestamp", how="left", maintain_order="left"
    )
    return [
        its.with_columns(harmless=0.5 * source.select(like).to_series() + rng.normal(shift, 0.85, its.height))
        for its, source, shift in ((reference, reference, 0), (rows, true, 4))
    ]
