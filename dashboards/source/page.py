"""What every dashboard has: its variables, its links to the others, and episodes as annotations."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import dashboard as models

from dashboards.source.panels import SOURCE, Panel
from dashboards.source.queries import MODEL, MODELS, one

TITLES = {
    "fleet": "Fleet overview",
    "performance": "Model performance",
    "drift": "Drift and data quality",
    "evidence": "Field trials and evidence",
    "health": "Agent health",
}
_OF_ALL_MODELS = ("fleet", "health")
_WITH_A_METRIC = ("performance", "evidence")


def page(
    name: str,
    description: str,
    sections: Mapping[str, Sequence[Panel]],
    variables: Sequence[build.QueryVariable] = (),
) -> models.Dashboard:
    board = build.Dashboard(f"robust-agent: {TITLES[name]}").uid(f"robust-{name}").description(description)
    board.tags(["robust-agent"]).time("now-24h", "now").refresh("1m")
    board.tooltip(models.DashboardCursorSync.CROSSHAIR)
    several = name in _OF_ALL_MODELS
    board.variables([*_shared_variables(several=several), *variables])
    board.annotations([*_annotations(MODELS if several else MODEL, shown=not several)])
    board.links([_link(name, other) for other in TITLES if other != name])
    for title, panels in sections.items():
        board.with_row(build.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    for number, placed in enumerate(built.panels or [], 1):
        placed.id_val = number
    # The SDK's default folds these away into a menu.
    annotations = built.annotations.list_val if built.annotations else None
    for control in (*(built.links or []), *(annotations or [])):
        vars(control)["placement"] = None
    return built


def choice(name: str, series: str, label: str) -> build.QueryVariable:
    query = f"label_values({series}, {label})"
    variable = build.QueryVariable(name).label(name.capitalize()).datasource(SOURCE).query(query)
    variable.definition(query).sort(models.VariableSort.NATURAL_ASC)
    return variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)


def every(variable: build.QueryVariable) -> build.QueryVariable:
    return variable.multi(True).include_all(True).current(models.VariableOption(text="All", value="$__all"))


def _address(name: str, *choices: str) -> str:
    shared = (f"${{{variable}:queryparam}}" for variable in ("datasource", "window", "filters"))
    return f"/d/robust-{name}?{'&'.join([*shared, *choices])}"


def to_the_model(name: str) -> str:
    """From a table's cell that holds a model's name."""
    return _address(name, "var-model=${__value.raw:percentencode}", "${__url_time_range}")


def _shared_variables(
    *, several: bool
) -> list[build.DatasourceVariable | build.QueryVariable | build.AdHocVariable]:
    model = choice("model", "robust_results_current", "model")
    window = choice("window", f"robust_window_predictions{{{MODELS if several else MODEL}}}", "window")
    filters = build.AdHocVariable("filters").label("Filter").datasource(SOURCE)
    # A page of one model would take "All", or a list, for a name.
    first = choice("first", f"robust_results_current{{{MODELS}}}", "model")
    return [
        build.DatasourceVariable("datasource").label("Data source").type("prometheus"),
        every(model).all_value(".+") if several else model,
        *([first.hide(models.VariableHide.HIDE_VARIABLE)] if several else []),
        window.current(models.VariableOption(text="24h", value="24h")),
        filters.description("Choose a job or namespace if several deployments use one model name."),
    ]


def _annotations(where: str, *, shown: bool) -> list[build.AnnotationQuery]:
    def annotation(name: str, color: str, query: str, title: str) -> build.AnnotationQuery:
        made = build.AnnotationQuery().name(name).datasource(SOURCE).enable(shown).icon_color(color)
        return made.expr(query).title_format(title).step("1m")

    episodes = f"{one('drift_active', where)} == 1"
    onsets = f"1000 * {one('drift_change_timestamp_seconds', where, 'model, signal, value')}"
    return [
        annotation("Drift episodes", "orange", episodes, "{{model}}: drift episode"),
        annotation(
            "Onsets", "purple", onsets, "{{model}}: {{signal}} {{value}} began to change"
        ).use_value_for_time(True),
    ]


def _link(origin: str, target: str) -> build.DashboardLink:
    narrows = origin in _OF_ALL_MODELS and target not in _OF_ALL_MODELS
    choices = ["var-model=${first:percentencode}" if narrows else "${model:queryparam}"]
    if origin in _WITH_A_METRIC and target in _WITH_A_METRIC:
        choices.append("${metric:queryparam}")
    link = build.DashboardLink(TITLES[target]).type(models.DashboardLinkType.LINK).icon("dashboard")
    return link.url(_address(target, *choices)).keep_time(True)
