"""What must hold for a protocol to be run."""

import math
import re

from msgspec.structs import asdict, replace

from robust_agent.config.document import Place, check_distinct, read_span
from robust_agent.config.domain import may_have_a_domain
from robust_agent.config.goals import checked_goals, find_metric
from robust_agent.config.rules import check_allowed, check_positive, declared_class
from robust_agent.config.schema import Bounds, Goal, Model
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import ConfigError
from robust_agent.core.times import format_span
from robust_agent.metrics.contrasts.additive import MAX_MATRIX_CLASSES
from robust_agent.sections.trials.protocol import Guardrail, Primary, Protocol

_NAME = r"\w[\w.-]{0,99}"
_MAX_UNITS = 10**12


def checked(protocol: Protocol, model: Model, place: Place) -> Protocol:
    """The protocol with its spans and classes in one spelling, and the defaults that the model gives."""
    if not re.fullmatch(_NAME, protocol.name):
        raise (place / "name").error("takes up to 100 letters, digits, dots, dashes and underscores")
    if not 1e-6 <= protocol.alpha <= 0.25:
        raise (place / "alpha").error(
            "is the chance of a wrong decision, from 0.000001 to 0.25, such as 0.05"
        )
    if protocol.planned_units is not None and not 0 < protocol.planned_units <= _MAX_UNITS:
        raise (place / "planned_units").error(f"must be from 1 to {_MAX_UNITS:,}")
    duration = read_span(protocol.duration, place / "duration")
    check_positive(duration, place / "duration")
    _check_keys_of_design(protocol, place)
    _check_population(protocol, model, place / "population")
    _check_goals(protocol, model, place / "goals")
    if protocol.design != "single":
        _check_arms(protocol, place / "arms")
    return replace(
        protocol,
        duration=format_span(duration),
        outcome_wait=format_span(_wait(protocol, model, place / "outcome_wait")),
        primary=protocol.primary and _primary(protocol, protocol.primary, model, place / "primary"),
        guardrails=_guardrails(protocol.guardrails, model, place / "guardrails"),
    )


def _check_keys_of_design(protocol: Protocol, place: Place) -> None:
    keys = {"arms": False, "primary": False, "version": True, "goals": True}
    for key, of_single in keys.items():
        wanted, given = (
            of_single == (protocol.design == "single"),
            getattr(protocol, key) not in (None, (), {}),
        )
        if wanted != given:
            problem = "is required in" if wanted else "does not apply to"
            raise (place / key).error(f"{problem} a {protocol.design} trial")
    if protocol.assignment == "external" and protocol.design != "randomised":
        raise (place / "assignment").error(f"does not apply to a {protocol.design} trial")


def _check_arms(protocol: Protocol, place: Place) -> None:
    arms = protocol.arms
    if protocol.design == "shadow" and isinstance(arms, dict):
        raise place.error("both versions answer every row of a shadow trial, so list them: [v3, v4]")
    if protocol.design == "randomised" and not isinstance(arms, dict):
        raise place.error("needs each version's share of the units: {v3: 0.9, v4: 0.1}")
    if len(arms) != 2:
        raise place.error(f"needs two versions, the control and then the candidate, not {len(arms)}")
    check_distinct(list(arms), place)
    if isinstance(arms, dict):
        for version, share in arms.items():
            check_positive(share, place / version)
        if not any(math.isclose(sum(arms.values()), whole, rel_tol=0.011) for whole in (1, 100)):
            raise place.error(f"the shares add up to {sum(arms.values()):g}, not to 1")


def _check_population(protocol: Protocol, model: Model, place: Place) -> None:
    for name, allowed in protocol.population.items():
        check_allowed(name, allowed, model, place / name)
        if isinstance(allowed, Bounds) and protocol.labels == "audit":
            raise (place / name).error("with `labels: audit` this takes a list of values, not a range")


def _check_goals(protocol: Protocol, model: Model, place: Place) -> None:
    check_distinct(protocol.goals, place)
    names = [goal.name for goal in model.goals]
    gaps = {goal.name for goal in model.goals if goal.max_gap}
    for index, name in enumerate(protocol.goals):
        if name in gaps:
            raise (place / index).error(
                f"{name} has a `max_gap`, which a trial does not judge; give it `min` or `max` for each value"
            )
        if name not in names:
            hint = nearest(name, names) if names else "the configuration gives it none"
            raise (place / index).error(f"{quoted(name)} is not a goal of {protocol.model}; {hint}")


def _wait(protocol: Protocol, model: Model, place: Place) -> int:
    configured = model.outcomes.wait or 0
    if protocol.outcome_wait is None:
        return 0 if protocol.labels == "audit" else configured
    wait = read_span(protocol.outcome_wait, place)
    on_outcomes = protocol.labels == "outcomes" and not (protocol.primary and protocol.primary.measurement)
    if wait < configured and on_outcomes and model.outcomes.default is not None:
        raise place.error(
            f"must be at least the model's `outcomes.wait` ({format_span(configured)}): "
            "younger rows have only the outcomes that were reported, and none of the default ones"
        )
    return wait


def _guardrails(guardrails: tuple[Guardrail, ...], model: Model, place: Place) -> tuple[Guardrail, ...]:
    for index, guardrail in enumerate(guardrails):
        if guardrail.min is None and guardrail.max is None:
            raise (place / index).error("a guardrail takes `min`, `max` or both")
    as_goals = tuple(Goal(name=str(index), **asdict(g)) for index, g in enumerate(guardrails))
    goals = checked_goals(replace(model, goals=as_goals), place)
    return tuple(replace(g, of_class=goal.of_class) for g, goal in zip(guardrails, goals, strict=True))


def _primary(protocol: Protocol, primary: Primary, model: Model, place: Place) -> Primary:
    if (primary.metric is None) == (primary.measurement is None):
        raise place.error("takes either a `metric` or a `measurement`")
    if primary.margin < 0:
        raise (place / "margin").error("cannot be negative: it is how much worse the candidate may be")
    if primary.metric is not None:
        return _primary_metric(protocol, primary, primary.metric, model, place)
    if protocol.design == "shadow":
        raise (place / "measurement").error("needs a randomised trial: nobody sees a shadow's answer")
    if protocol.labels == "audit" or primary.of_class:
        raise (place / "measurement").error("takes neither a `class` nor `labels: audit`")
    return replace(primary, better=primary.better or "higher")


def _primary_metric(protocol: Protocol, primary: Primary, name: str, model: Model, place: Place) -> Primary:
    try:
        metric = find_metric(name, model, place / "metric", of_one_class=primary.of_class is not None)
    except ConfigError as error:
        raise ConfigError(f"{error} (For a number that users report, write `measurement: NAME`.)") from None
    if metric.is_measured and (protocol.design == "shadow" or protocol.labels == "audit"):
        raise (place / "metric").error(
            f"{name} is a measurement, which needs a randomised trial on logged rows"
        )
    if primary.of_class is not None:
        primary = replace(primary, of_class=declared_class(primary.of_class, model.classes, place / "class"))
    if metric.direction not in ("higher", "lower"):
        raise (place / "metric").error(f"{name} is neither better high nor low; make it a guardrail")
    if primary.sums(model.as_task()) is None:
        raise (place / "metric").error(
            f"{name} can be a guardrail, but the primary metric must be a mean loss or be based on counts "
            f"(for a whole confusion matrix, of at most {MAX_MATRIX_CLASSES} classes)"
        )
    if name == "domain_coverage" and not may_have_a_domain(model):
        raise (place / "metric").error("needs the model to declare a `domain`, or to have a vector input")
    if primary.better not in (None, metric.direction):
        raise (place / "better").error(f"{name} is better {metric.direction}")
    if (
        primary.margin >= 1
        and metric.source == "classes"
        and not metric.plain_name.endswith(("_ratio", "lift"))
    ):
        raise (place / "margin").error(f"is in the metric's units; for one point of {name} write 0.01")
    return replace(primary, better=metric.direction)
