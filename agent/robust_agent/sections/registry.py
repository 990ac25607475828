"""The loops over the sections. Whichever fails is named in the report's `failures`, and left out."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from robust_agent.core.discovery import import_modules_of
from robust_agent.core.errors import describe_failure
from robust_agent.core.times import to_datetime
from robust_agent.sections.assessment import Assessment
from robust_agent.sections.base import SECTIONS, Section
from robust_agent.sections.display.parts import Block
from robust_agent.sections.performance import counts
from robust_agent.sections.report import Matured, ModelCounts, ModelReport

T = TypeVar("T")
_ROWS_SHOWN = 8

import_modules_of("robust_agent.sections.contents")

WholeReport: Any = msgspec.defstruct(
    "WholeReport",
    [
        (field.name, field.type, msgspec.field(default=field.default, default_factory=field.default_factory))  # type: ignore[call-overload]
        for section in SECTIONS
        for field in msgspec.structs.fields(section.fields)
        if field.name not in ModelReport.__struct_fields__
    ],
    bases=(ModelReport,),
    module=__name__,
    kw_only=True,
)
"""A `ModelReport` with the fields that sections add."""


def assess(asked: Assessment) -> ModelReport:
    report: ModelReport = WholeReport(
        task=asked.model.task, settings=asked.task, timezone=asked.model.timezone
    )
    if asked.gauged != "model":
        if asked.judged != (asked.since, asked.until):
            report.matured = Matured(since=to_datetime(asked.judged[0]), until=to_datetime(asked.judged[1]))
        for part, rows in asked.sides(report):
            part.counts = ModelCounts(**msgspec.structs.asdict(counts(rows.total)))
    if not (stored := asked.stored):
        gather(report, lambda section: section.assess(asked, report))
        return report
    from robust_agent.pipeline.catch_up import (
        attempt,  # `compare` would pay a tenth of its time for the store
    )

    report.failures = stored.context.failures
    for section in with_gauges(asked) if asked.gauged else SECTIONS:
        if section.name not in asked.without:
            attempt(stored.context, section.name, lambda _: section.assess(asked, report))  # noqa: B023
    return report


def with_gauges(asked: Assessment) -> list[Section[Any]]:
    return [one for one in SECTIONS if one.gauged == asked.gauged and type(one).gauges is not Section.gauges]


def gather(
    report: ModelReport,
    ask: Callable[[Section[Any]], Iterable[T] | None],
    sections: Iterable[Section[Any]] = SECTIONS,
) -> list[T]:
    """What each section answers. A failed one is not asked: its empty fields would read as all being well."""
    found: list[T] = []
    for section in sections:
        try:
            found += [] if section.name in report.failures else list(ask(section) or ())
        except Exception as error:
            report.failures[section.name] = describe_failure("the report", section.name, error)
    return found


def outline(report: ModelReport, *, everything: bool = False) -> list[Block]:
    """`everything` lifts the limits on how many metrics, segments and episodes are listed."""
    blocks = gather(report, lambda section: section.blocks(report, None if everything else _ROWS_SHOWN))
    return [block for block in blocks if block.parts]
