"""The commented configuration that `init` writes."""

import re
import textwrap
from collections.abc import Sequence

import yaml

from robust_agent.config.models import check_model_name
from robust_agent.config.schema import Features, Model
from robust_agent.records.guessing.guess import Guess
from robust_agent.tasks import TASKS
from robust_agent.tasks.freeform import Freeform

_WIDTH = 100
_COMMENT_COLUMN = 42

_HEAD = """\
# Relative paths start at this file. The commented settings are optional.

# database: sqlite:///robust-agent.db     # or postgresql://user@host/name
# listen: 127.0.0.1:24029                 # any other host needs ROBUST_AGENT_TOKEN
# interval: 30s                           # how often the jobs run
# windows: [1h, 24h, 7d]                  # exported to Prometheus
# retention: {rows: 200d}                 # by default every row is kept

models:
"""


def render_config(name: str, guess: Guess, reference: str | None) -> str:
    check_model_name(name)
    model = guess.model
    notes = [
        line
        for note in guess.notes
        for line in textwrap.wrap(_printable(note), _WIDTH - 4, initial_indent="# ", subsequent_indent="#   ")
    ]
    body = [*notes, *_task(model), *_inputs(model), *_reference(reference), "", *_examples(model)]
    return f"{_HEAD}  {_scalar(name)}:\n" + textwrap.indent("\n".join(body), "    ") + "\n"


def _printable(note: str) -> str:
    """A line break in a column's name would end the comment."""
    return "".join(character if character.isprintable() else " " for character in note)


def _scalar(text: str) -> str:
    """Quoted wherever any YAML reader could take it for something else."""
    if re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1 << 30).strip()


def _line(setting: str, comment: str) -> str:
    return f"{setting:<{_COMMENT_COLUMN - 6}}  # {comment}"


def _list(key: str, names: Sequence[str], indent: str = "") -> list[str]:
    lines = [f"{indent}{key}: ["]
    for item in map(_scalar, names):
        if len(lines[-1]) + len(item) > _WIDTH - 6 and not lines[-1].endswith("["):
            lines.append(f"{indent}  ")
        lines[-1] += f"{item}, "
    return [*(line.rstrip() for line in lines[:-1]), lines[-1].removesuffix(", ") + "]"]


def _task(model: Model) -> list[str]:
    *kinds, last = TASKS
    lines = [_line(f"task: {model.task}", f"{', '.join(kinds)} or {last}")]
    if model.classes:
        lines += _list("classes", model.classes)
    if model.positive is not None:
        lines.append(_line(f"positive: {_scalar(model.positive)}", "the class that the score stands for"))
    if model.threshold is not None:
        lines.append(_line(f"threshold: {model.threshold}", "a score this high predicts its class"))
    if model.k is not None:
        lines.append(_line(f"k: {model.k}", "how many of the first items are judged"))
    if model.metrics:
        lines.append("metrics:")
        lines += [
            f"  - {{name: {its.name}, measurement: {_scalar(its.measurement or '')}}}"
            for its in model.metrics
        ]
    if model.scores is not None:
        lines.append(f"scores: {model.scores}")
    if model.predictions == "indices":
        lines.append(_line("predictions: indices", "0 is the first of the classes"))
    if model.quantiles:
        lines.append(_line(f"quantiles: {list(model.quantiles)}", "each is logged as quantile_<q>"))
    if model.time_format is not None:
        lines.append(f"time_format: {_scalar(model.time_format)}")
    return lines


def _inputs(model: Model) -> list[str]:
    features = model.features or Features()
    lines = [
        _line("features:" if features.names else "features: {}", "other inputs are stored but not monitored")
    ]
    for kind, names in features.by_kind.items():
        if names:
            lines += _list(kind, names, "  ")
    if model.columns:
        lines.append(_line("columns:", "each field's name in your files"))
        lines += [f"  {_scalar(field)}: {_scalar(column)}" for field, column in model.columns.items()]
    return lines


def _reference(reference: str | None) -> list[str]:
    comment = "rows from when the model was accepted"
    if reference is None:
        return [_line("# reference: reference.parquet", comment)]
    return [_line(f"reference: {_scalar('./none' if reference.lower() == 'none' else reference)}", comment)]


def _examples(model: Model) -> list[str]:
    """Each of these loads as it stands once its `#` is removed."""
    features = model.features or Features()
    lines = [_line("# timezone: Europe/Paris", "of times without a zone; UTC by default")]
    if model.time_format is None:
        lines.append(_line('# time_format: "%d/%m/%Y"', "for dates such as 01/09/2026"))
    lines.append(_line("# outcomes: {wait: 7d}", "how long labels take to arrive"))
    lines.append(_line("# cadence: 1d", "for a model that runs in batches"))
    if features.categorical:
        lines.append(
            _line(f"# segments: [{_scalar(features.categorical[0])}]", "report each of its values apart")
        )
    if features.numeric:
        domain = f"# domain: {{{_scalar(features.numeric[0])}: {{min: 0, max: 100}}}}"
        lines.append(_line(domain, "where the model was validated"))
    bounded, bound, compared = TASKS[model.task].example_goals
    if model.metrics:
        bounded, bound, compared = model.metrics[0].name, "min: 0.8", model.metrics[0].name
    elif isinstance(model.as_task(), Freeform):
        lines.append(_line("# metrics: [{name: helpful, measurement: rating}]", "what judges the answers"))
    return [
        *lines,
        _line("# goals:", "what you said the model would do"),
        f"#   - {{name: {bounded}-limit, metric: {bounded}, {bound}, window: 7d}}",
        f"#   - {{name: {compared}-holds, metric: {compared}, max_drop: 0.05}}",
    ]
