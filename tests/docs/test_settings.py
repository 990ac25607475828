"""Every YAML example is read by the code that would read the user's."""

import textwrap

import pytest
import yaml

from robust_agent.config.document import read_document
from robust_agent.config.load import load_config
from robust_agent.sections.benchmarks.spec import Spec
from robust_agent.sections.trials.protocol import Protocol
from tests.docs.manual import PAGES, blocks
from tests.support.models import BINARY

OTHER_PROGRAMS = {"apiVersion", "resources", "scrape_configs"}
BENCHMARK = {"name": "example", "data": "rows.csv", "versions": {"local": "model.py:predict"}}
EXAMPLES = [
    pytest.param(page, text, id=f"{page}-{number}")
    for page in PAGES
    for number, text in enumerate(blocks(page, "yaml"), 1)
    if not OTHER_PROGRAMS & yaml.safe_load(text).keys()
]


def completed(text, required):
    """The example as written, and the required keys that it leaves out."""
    given = yaml.safe_load(text)
    return text + "".join(yaml.safe_dump({key: required[key]}) for key in required if key not in given)


def configuration(text):
    """An example may show a whole file, the agent's keys alone, or some keys of a model."""
    given = yaml.safe_load(text)
    if given.keys() & {"retention", "notify"}:
        return completed(text, {"models": {"churn": BINARY}})
    if "models" not in given:
        return "models:\n  churn:\n" + textwrap.indent(completed(text, BINARY), "    ")
    if all("task" in model for model in given["models"].values()):
        return text
    return text + textwrap.indent(yaml.safe_dump(BINARY), "    ")


@pytest.mark.parametrize(("page", "text"), EXAMPLES)
def test_the_example_loads(page, text, tmp_path):
    file, given = tmp_path / "example.yaml", yaml.safe_load(text)
    if page == "docs/benchmarks.md" or "versions" in given:
        file.write_text(completed(text, BENCHMARK))
        assert read_document(file, Spec).value.versions.keys() == (BENCHMARK | given)["versions"].keys()
    elif "design" in given:
        file.write_text(text)
        assert read_document(file, Protocol).value.name == given["name"]
    else:
        file.write_text(configuration(text))
        assert list(load_config(file).models) == list(given.get("models", ["churn"]))
