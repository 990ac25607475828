"""The few kinds of panel that the dashboards are made of."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.table import Options as TableOptions

from dashboards.source.queries import State, one

SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
COUNT, NUMBER, SHARE, SECONDS, AGE = "locale", "none", "percentunit", "s", "dtdurations"
_UNKNOWN = "#8e8e8e"
_NO_DATA = State("no data", _UNKNOWN)
_NO_LIMITS = {"reference": ("text", [2, 6]), "estimated": ("purple", [6, 4])}

Panel = bargauge.Panel | stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel
P = TypeVar("P", bound=Panel)


class Column(NamedTuple):
    query: str
    shown_as: str | Sequence[State] = NUMBER
    """A unit, or the states that 0, 1, 2 and so on stand for."""


def interval(title: str, name: str, where: str, by: str) -> dict[str, Column]:
    ends = {title: "", "Low": "_low", "High": "_high"}
    return {heading: Column(one(name + end, where, by)) for heading, end in ends.items()}


def figure(title: str, description: str, column: Column, *, width: int = 4, alarm: str = "") -> stat.Panel:
    """The present value. With `alarm`, 0 is green and anything above takes that colour."""
    panel = _panel(stat.Panel(), title, description, width, 4)
    panel.with_target(_query(0, column.query).instant()).graph_mode(kinds.BigValueGraphMode.NONE)
    panel.reduce_options(_last_value())
    # Grafana gives a missing value the colour of the lowest step.
    steps = [models.Threshold(color=_UNKNOWN)]
    if alarm:
        steps += [models.Threshold(0, "green"), models.Threshold(1, alarm)]
    if isinstance(column.shown_as, str):
        panel.unit(column.shown_as).mappings(_mappings([]))
        return panel.thresholds(_thresholds(steps if alarm else [models.Threshold(color="text")]))
    panel.mappings(_mappings(column.shown_as)).color_mode(kinds.BigValueColorMode.BACKGROUND)
    return panel.thresholds(_thresholds(steps))


def lines(
    title: str, description: str, queries: Mapping[str, str], unit: str = NUMBER, *, width: int = 12
) -> timeseries.Panel:
    """`queries` are by their legend."""
    panel = _panel(timeseries.Panel(), title, description, width, 8).unit(unit)
    panel.legend(_legend(shown=True)).tooltip(_tooltip(kinds.TooltipDisplayMode.MULTI))
    panel.line_width(2).fill_opacity(0).show_points(kinds.VisibilityMode.NEVER)
    if unit != NUMBER:
        panel.axis_soft_min(0)
    for place, (legend, query) in enumerate(queries.items()):
        panel.with_target(_query(place, query).range().legend_format(legend))
    return panel


def band(
    title: str, description: str, name: str, where: str, beside: Mapping[str, str], *, width: int = 12
) -> timeseries.Panel:
    """A value inside its interval. `beside` has further lines by legend: limits, but for `_NO_LIMITS`."""
    ends = {"value": "", "low": "_low", "high": "_high"}
    queries = {legend: one(name + end, where) for legend, end in ends.items()}
    named = (
        f'label_replace({query}, "line", "{legend}", "goal", "(.*)")' for legend, query in beside.items()
    )
    panel = lines(title, description, queries | {"{{line}}": " or ".join(named)}, width=width)
    edge = {"custom.lineWidth": 0, "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False}}
    fill = {"custom.fillBelowTo": "low", "custom.fillOpacity": 20}
    styles = _line("blue"), _line("blue") | edge, _line("blue") | edge | fill, _line("red", [10, 10])
    for place, style in enumerate(styles):
        panel.override_by_query(_letter(place), _properties(style))
    for legend in filter(_NO_LIMITS.__contains__, beside):
        panel.override_by_name(legend, _properties(_line(*_NO_LIMITS[legend])))
    return panel


def history(
    title: str, description: str, query: str, legend: str, states: Sequence[State], *, width: int = 12
) -> statetimeline.Panel:
    panel = _panel(statetimeline.Panel(), title, description, width, 8).mappings(_mappings(states))
    panel.with_target(_query(0, query).range().legend_format(legend)).merge_values(True).fill_opacity(80)
    # In any other colour mode, Grafana names the states by their thresholds.
    panel.color_scheme(build.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color(_UNKNOWN))
    return panel.legend(_legend(shown=False)).tooltip(_tooltip(kinds.TooltipDisplayMode.SINGLE))


def bars(
    title: str, description: str, query: str, legend: str, unit: str = NUMBER, *, width: int = 12
) -> bargauge.Panel:
    panel = _panel(bargauge.Panel(), title, description, width, 8).unit(unit).min(0)
    panel.with_target(_query(0, f"sort_desc({query})").instant().legend_format(legend))
    panel.orientation(kinds.VizOrientation.HORIZONTAL).display_mode(kinds.BarGaugeDisplayMode.BASIC)
    panel.color_scheme(build.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("blue"))
    # Without it, a lone bar has no name.
    panel.display_name(re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend)).name_placement(
        kinds.BarGaugeNamePlacement.LEFT
    )
    return panel.reduce_options(_last_value()).legend(_legend(shown=False))


def rows(
    title: str,
    description: str,
    labels: str,
    columns: Mapping[str, Column],
    *,
    width: int = 24,
    worst_first: str | None = None,
    link: str | None = None,
) -> table.Panel:
    """A row for each set of `labels`, which every column's query must give. `link` is for the first."""
    panel = _panel(table.Panel(), title, description, width, 8).no_value("–")
    panel.mappings(_mappings([], State("–", "text")))
    panel.cell_options(kinds.TableAutoCellOptions())
    # The SDK writes a footer, which Grafana's schema no longer has.
    cast(TableOptions, panel.build().options).footer = None
    names = {label: label.replace("_", " ").capitalize() for label in labels.split(", ")}
    for place, (heading, column) in enumerate(columns.items()):
        panel.with_target(_query(place, column.query).instant().format(PromQueryFormat.TABLE))
        names[f"Value #{_letter(place)}" if len(columns) > 1 else "Value"] = heading
        panel.override_by_name(heading, _properties(_cell(column.shown_as)))
    order = {name: place for place, name in enumerate(names)}
    arranged = {"excludeByName": {"Time": True}, "renameByName": names, "indexByName": order}
    panel.with_transformation(models.DataTransformerConfig("merge", options={}))
    panel.with_transformation(models.DataTransformerConfig("organize", options=arranged))
    if worst_first:
        panel.sort_by([common.TableSortByFieldState().display_name(worst_first).desc(True)])
    if link:
        first = next(iter(names.values()))
        panel.override_by_name(first, _properties({"links": [{"title": "Open", "url": link}]}))
    return panel


def _panel(panel: P, title: str, description: str, width: int, height: int) -> P:
    panel.title(title).description(description).datasource(SOURCE).span(width).height(height)
    return panel


def _letter(place: int) -> str:
    return chr(ord("A") + place)


def _query(place: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(_letter(place)).datasource(SOURCE).expr(expression)


def _cell(shown_as: str | Sequence[State]) -> dict[str, object]:
    if isinstance(shown_as, str):
        return {"unit": shown_as}
    return {
        "mappings": _mappings(shown_as, State("–", "transparent")),
        "color": {"mode": "fixed", "fixedColor": "transparent"},
        "custom.cellOptions": {"type": "color-background", "mode": "basic"},
    }


def _line(color: str, dash: list[int] | None = None) -> dict[str, object]:
    style = {"custom.lineStyle": {"fill": "dash", "dash": dash}} if dash else {}
    return {"color": {"mode": "fixed", "fixedColor": color}, **style}


def _properties(values: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in values.items()]


def _mappings(states: Sequence[State], missing: State = _NO_DATA) -> list[models.ValueMapping]:
    options = {str(code): models.ValueMappingResult(*state) for code, state in enumerate(states)}
    undefined = models.DashboardSpecialValueMapOptions(
        models.SpecialValueMatch.NULL_AND_NAN, models.ValueMappingResult(*missing)
    )
    return [*([models.ValueMap(options=options)] if options else []), models.SpecialValueMap(undefined)]


def _thresholds(steps: list[models.Threshold]) -> build.ThresholdsConfig:
    return build.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["last"])


def _legend(*, shown: bool) -> common.VizLegendOptions:
    legend = common.VizLegendOptions().display_mode(kinds.LegendDisplayMode.LIST)
    return legend.placement(kinds.LegendPlacement.BOTTOM).show_legend(shown)


def _tooltip(mode: kinds.TooltipDisplayMode) -> common.VizTooltipOptions:
    return common.VizTooltipOptions().mode(mode).sort(kinds.SortOrder.DESCENDING)
