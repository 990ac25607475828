"""A benchmark's file, checked and with its data and versions opened."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from robust_agent.config.document import Place, read_document
from robust_agent.config.goals import checked_goals, find_metric
from robust_agent.config.rules import check_positive
from robust_agent.config.schema import Config, Goal, Model
from robust_agent.metrics.catalogue import described, metrics_for
from robust_agent.sections.benchmarks.columns import inputs_lacking
from robust_agent.sections.benchmarks.datasets.loading import Loaded, Loader
from robust_agent.sections.benchmarks.functions import Importer
from robust_agent.sections.benchmarks.perturbations import Perturbation, Planner
from robust_agent.sections.benchmarks.scoring import Criteria
from robust_agent.sections.benchmarks.spec import Spec
from robust_agent.sections.benchmarks.versions import Version, of_function, open_version
from robust_agent.tasks import Task
from robust_agent.values.spelling import fold

Functions = Mapping[str, Callable[[Any], Any]]

_OF_PRODUCTION = ("latency_p95", "domain_coverage")
_USUAL_TOLERANCE = 0.1
"""In standard deviations of the outcomes."""


@dataclass(frozen=True)
class Plan:
    spec: Spec
    model_name: str
    model: Model
    clean: Loaded
    sets: dict[str, Loaded]
    perturbations: dict[str, Perturbation]
    versions: dict[str, Version]
    criteria: Criteria
    notes: list[str]


def open_plan(path: Path, config: Config, functions: Functions, stack: ExitStack) -> Plan:
    """The user's code is loaded last, so that a slip in the file is reported before a model has loaded."""
    document = read_document(path, Spec)
    spec, place = document.value, document.place
    _check(spec, place, functions)
    name = _model_name(spec, config, place / "model")
    model = config.models[name]
    metric, goals = _metric(spec, model, place / "metric"), _goals(spec, model, place / "goals")
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="robust-agent-")))
    loader = Loader(spec.kind, model, scratch, _needs_outcomes(model.as_task(), metric, goals))
    clean = loader.load(spec.data, place / "data")
    sets = {key: loader.load(given, place / "sets" / key, clean) for key, given in spec.sets.items()}
    perturbations = Planner(spec, model, clean.data).perturbations(place / "perturbations")
    versions = _versions(spec, place / "versions", functions, stack)
    if spec.kind == "text":
        versions = {key: replace(version, as_list=True) for key, version in versions.items()}
    if clean.data.from_array:
        versions = {key: replace(version, as_array=True) for key, version in versions.items()}
    data = [clean, *sets.values()]
    leading = _leading(model, labelled=all(its.truth.labelled.all() for its in data))
    criteria = Criteria(model.as_task(), metric or leading[0], leading, goals, _tolerance(spec, model, clean))
    notes = [*_notes(spec, model, criteria), *_gaps(data, model, criteria)]
    return Plan(spec, name, model, clean, sets, perturbations, versions, criteria, notes)


def _check(spec: Spec, place: Place, functions: Functions) -> None:
    if not spec.name.strip():
        raise (place / "name").error("is empty")
    if not (spec.versions or functions):
        raise (place / "versions").error("is required")
    check_positive(spec.batch_size, place / "batch_size")
    for key in ("seed", "tolerance"):
        if (getattr(spec, key) or 0) < 0:
            raise (place / key).error("cannot be negative")


def _model_name(spec: Spec, config: Config, place: Place) -> str:
    name = spec.model or (next(iter(config.models)) if len(config.models) == 1 else None)
    if name is None or name not in config.models:
        raise place.error(f"must be one of the configuration's models: {', '.join(config.models)}")
    return name


def _metric(spec: Spec, model: Model, place: Place) -> str | None:
    """None if it depends on whether the data has outcomes."""
    if not (spec.metric or model.as_task().awaits_outcomes):
        return None
    metric = find_metric(spec.metric or model.as_task().headline[0], model, place)
    if metric.direction == "neither" or _is_of_production(metric.name, model):
        raise place.error(f"{metric.name} does not say how good the answers are")
    return metric.name


def _leading(model: Model, *, labelled: bool) -> list[str]:
    """The metrics that are given unasked."""
    task = model.as_task()
    known = (metrics_for(task)[name] for name in dict.fromkeys((*task.leading, *task.headline)))
    possible = (its for its in known if labelled or its.source == "traffic")
    return [its.name for its in possible if not _is_of_production(its.name, model)] or ["error_rate"]


def _needs_outcomes(task: Task, metric: str | None, goals: tuple[Goal, ...]) -> str | None:
    for goal in goals:
        if described(task, goal.metric, goal.of_class).source != "traffic":
            return f"the goal {goal.name}"
    return f"the metric {metric}" if metric and described(task, metric, None).source != "traffic" else None


def _tolerance(spec: Spec, model: Model, clean: Loaded) -> float:
    if spec.tolerance is not None:
        return spec.tolerance
    outcomes = clean.truth.outcome[clean.truth.labelled]
    return _USUAL_TOLERANCE * float(outcomes.std()) if model.as_task().numeric and len(outcomes) else 0.0


def _goals(spec: Spec, model: Model, place: Place) -> tuple[Goal, ...]:
    if spec.goals is None:
        return tuple(goal for goal in model.goals if _can_be_judged(goal, model))
    for index, goal in enumerate(spec.goals):
        if not _can_be_judged(goal, model):
            raise (place / index).error(
                f"a benchmark judges neither `each`, `max_gap`, measurements, {' nor '.join(_OF_PRODUCTION)}"
            )
    return checked_goals(structs.replace(model, goals=spec.goals), place)


def _can_be_judged(goal: Goal, model: Model) -> bool:
    return goal.each is None and goal.max_gap is None and not _is_of_production(goal.metric, model)


def _is_of_production(name: str, model: Model) -> bool:
    own = next((its for its in model.metrics if its.name == name), None)
    if own is None:
        return name in _OF_PRODUCTION
    read = {fold(name) for column in own.columns for name in column.names}
    return bool(own.measurement or own.metric in _OF_PRODUCTION or read & {"latency", "timestamp"})


def _versions(spec: Spec, place: Place, functions: Functions, stack: ExitStack) -> dict[str, Version]:
    importer = Importer(place.path.parent)
    written = {name: given for name, given in spec.versions.items() if name not in functions}
    versions = {name: open_version(given, place / name, importer, stack) for name, given in written.items()}
    for name, function in functions.items():
        versions[name] = of_function(function, getattr(function, "__name__", type(function).__name__))
    return {name: versions[name] for name in (*spec.versions, *functions)}


def _notes(spec: Spec, model: Model, criteria: Criteria) -> list[str]:
    notes = []
    if spec.goals is None and (
        left := [goal.name for goal in model.goals if not _can_be_judged(goal, model)]
    ):
        notes.append(f"These goals of the model are judged in production only: {', '.join(left)}.")
    if criteria.task.numeric:
        notes.append(f"An answer has changed if it moved by more than {criteria.tolerance:.3g}.")
    return notes


def _gaps(data: list[Loaded], model: Model, criteria: Criteria) -> Iterator[str]:
    for loaded in (its for its in data if its is data[0] or not its.spec.same_rows):
        for name in criteria.metrics:
            if lacking := inputs_lacking(metrics_for(criteria.task)[name], loaded.truth.logged, model):
                yield f"{loaded.spec.path} has no {' and no '.join(lacking)}, so {name} has no value."
