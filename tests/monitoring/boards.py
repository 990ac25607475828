"""Reading the committed dashboards, and filling in their variables as Grafana does."""

import json
import re
from itertools import product
from pathlib import Path

ROOT = Path(__file__).parents[2]
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "dashboards").glob("*.json"))}
_BUILT_IN = {"__rate_interval": "1m", "__range": "5m"}
_VARIABLE = re.compile(r"\$(?:\{([a-z_]+)\}|([a-z_]+))")


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def filled(query, values):
    return _VARIABLE.sub(lambda found: (_BUILT_IN | values)[found[1] or found[2]], query)


def options(prometheus, board, **chosen):
    """For each variable the values that it offers, given those before it."""
    offered = {}
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            match = {"match[]": filled(series, chosen)}
            values = prometheus.http.get(f"/api/v1/label/{label}/values", params=match).json()["data"]
            name = variable["name"]
            offered[name] = [chosen[name]] if chosen.get(name) in values else values
    return offered


def answers(prometheus, query, offered):
    """The query's series, for each choice of the variables that it uses."""
    used = {"".join(name) for name in _VARIABLE.findall(query)} & offered.keys()
    choices = (dict(zip(used, values, strict=True)) for values in product(*(offered[name] for name in used)))
    return [prometheus.query(filled(query, choice)) for choice in choices]
