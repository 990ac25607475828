from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robust_agent.config.document import read_document
from robust_agent.config.load import find_config, load_config
from robust_agent.config.schema import Bounds, Period, Section, Span
from robust_agent.core.errors import ConfigError
from robust_agent.core.times import DAY

BINARY = """\
models:
  churn:
    task: binary
    classes: [no, yes]
    positive: yes
    features: {numeric: [age], categorical: [region], vector: [embedding]}
"""


@pytest.fixture(autouse=True)
def no_overrides(monkeypatch):
    for name in ("CONFIG", "DATABASE", "LISTEN"):
        monkeypatch.delenv(f"ROBUST_AGENT_{name}", raising=False)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "robust-agent.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "robust-agent.yaml")

    return load


@pytest.fixture
def refusal(load):
    def refusal(text):
        with pytest.raises(ConfigError) as caught:
            load(text)
        return str(caught.value)

    return refusal


def test_the_documented_example(load, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")
    config = load(page.split("```yaml\n")[1].split("```")[0])
    model = config.models["churn"]
    assert config.database == f"sqlite:///{tmp_path}/robust-agent.db"
    assert model.reference == str(tmp_path / "reference.parquet")
    assert (model.outcomes.wait, model.domain["age"], model.goals[1].each) == (
        45 * DAY,
        Bounds(18, 95),
        "region",
    )


def test_classes_stay_as_written(load):
    config = load("models: {m: {task: multiclass, classes: [no, Yes, 01, 1, 1e3, null, 2026-01-01, 12:30]}}")
    assert config.models["m"].classes == ("no", "Yes", "01", "1", "1e3", "null", "2026-01-01", "12:30")


def test_a_class_is_spelled_as_declared(load):
    config = load(
        "models: {m: {task: binary, classes: [0, 1], positive: 1.0, outcomes: {wait: 1d, default: 0.0}}}"
    )
    assert (config.models["m"].positive, config.models["m"].outcomes.default) == ("1", "0")


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ("none", None),
        ("", None),
        ("{since: 2026-01-01, until: 2026-02-01}", Period("2026-01-01", "2026-02-01")),
    ],
)
def test_references(load, written, reference):
    assert load(f"{BINARY}    reference: {written}").models["churn"].reference == reference


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    assert load(BINARY.replace("\n", "\r\n"), encoding) == load(BINARY)


def test_anchors_share_settings(load):
    config = load(
        "models:\n  a: &a {task: regression, cadence: 1d}\n  b: {<<: *a, cadence: 2d, segments: site}"
    )
    assert (config.models["b"].cadence, config.models["b"].segments) == (2 * DAY, ("site",))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segmnts: [region]", "segmnts: unknown key; did you mean 'segments'?"),
        ("task: binary", "task: is given twice (first on line 3)"),
        ("segments: [regoin]", "segments[0]: 'regoin' is not among the features; did you mean 'region'?"),
        ("segments: [embedding]", "is a vector"),
        ("timezone: Europe/Pariss", "did you mean 'Europe/Paris'?"),
        ("timezone: tokyo", "did you mean 'Asia/Tokyo'?"),
        ("timezone: ../x", "is not a time zone"),
        ("time_format: dd/mm/yyyy", "strftime"),
        ("cadence: 7", "cadence: '7' is not a span"),
        ("cadence: 0s", "greater than zero"),
        ("threshold: 0,5", "is not a number"),
        ("threshold: 50", "from 0 to 1"),
        ("scores: logit", "did you mean 'logits'?"),
        ("output_range: {min: 0, max: 1}", "does not apply to a binary task"),
        (
            "outcomes: {wait: 1d, default: noo}",
            "outcomes.default: 'noo' is not one of the classes; did you mean 'no'?",
        ),
        ("outcomes: 45d", "expected a mapping"),
        ("columns: {churned: outcome}", "`outcome: churned`"),
        ("columns: {outcom: y}", "did you mean 'outcome'?"),
        ("columns: {outcome: y, prediction: y}", "already read as outcome"),
        ("domain: {age: [18, 95]}", "write a range as"),
        ("domain: {age: {min: 9, max: 1}}", "min (9) is above max (1)"),
        ("reference: {since: 7d, until: now}", "not an ISO 8601 time"),
        ("reference: {since: 2026-02-01, until: 2026-01-01}", "since must come before until"),
        (
            "goals: [{name: g, metric: recal, min: 0.8}]",
            "goals[0].metric: 'recal' is not a metric of a binary task",
        ),
        ("goals: [{name: g, metric: auc, min: 0.8}]", "did you mean 'roc_auc'?"),
        ("goals: [{name: g, metric: f1}]", "takes `min`, `max`"),
        ("goals: [{name: g, metric: f1, min: 0.5, max_drop: 0.1}]", "or else `max_drop`"),
        ("goals: [{name: g, metric: f1, min: 80}]", "write 0.8"),
        ("goals: [{metric: f1, min: 0.8}]", "goals[0].name: is required"),
        ("goals: [{name: g, metric: f1, min: 0.1}, {name: g, metric: f1, min: 0.2}]", "'g' is given twice"),
    ],
)
def test_a_mistake_names_its_place_and_cure(refusal, line, message):
    text = refusal(f"{BINARY}    {line}")
    assert "robust-agent.yaml, line 7: models.churn." in text and message in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- a", "expected a mapping"),
        ("models: {}", "at least one model"),
        ("models:\n\tm: {}", "line 2: is indented with a tab"),
        ("listen:\xa0a:1\nmodels: {}", "line 1: has a no-break space"),
        ("models: {m: {task: binary", "is not valid YAML"),
        ("models: {a/b: {task: regression}}", "a model's name"),
        ("models: {m: {task: binary, classes: [a, b]}}", "positive: is required"),
        ("models: {m: {task: multiclass, classes: [1, 1.0]}}", "'1' is given twice"),
        (
            "models: {m: {task: multiclass, classes: [a, b], goals: [{name: g, metric: f1, min: 1}]}}",
            "f1_macro",
        ),
        ("models: {m: {task: regression, features: {numeric: a, categorical: a}}}", "already numeric"),
        (f"{BINARY}listen: 8080", "line 7: listen: '8080' is not HOST:PORT"),
        (f"{BINARY}windows: [1h, 1M]", "windows[1]"),
        ("a: " + "[" * 50, "nested deeper"),
        ("models: &m {<<: *m}", "aliases"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(refusal, text, message):
    assert message in refusal(text)


def test_a_goal_may_slice_by_any_input_or_judge_one_class(load):
    goal = "{name: g, metric: recall, class: A, min: 0.5, each: site}"
    config = load(
        f"models: {{m: {{task: multiclass, classes: [a, b], features: {{numeric: [x]}}, goals: [{goal}]}}}}"
    )
    assert config.models["m"].goals[0].of_class == "a"


@pytest.mark.parametrize(
    "line",
    [
        "database: mysql://me:s3cret@db/x",
        "database: me:s3cret@db",
        "database:postgresql://me:s3cret@db/x",
        "database: 'postgresql://me:s3cret@db/x",
        "database: [postgresql://me:s3cret@db/x]",
        "listen: postgresql://me:s3cret" + "x" * 99 + "@db/x",
        "interval: postgresql://db/x?password=s3cret",
        "retention: postgresql://me:a@s3cret@db",
    ],
)
def test_no_error_shows_a_password(refusal, line):
    assert "s3cret" not in refusal(line) + refusal(BINARY + line)


def test_the_environment_overrides(load, refusal, monkeypatch):
    monkeypatch.setenv("ROBUST_AGENT_DATABASE", "sqlite:///other.db")
    assert load(BINARY).database == f"sqlite:///{Path.cwd()}/other.db"
    monkeypatch.setenv("ROBUST_AGENT_DATABASE", "me:s3cret@db")
    assert refusal(BINARY).startswith("ROBUST_AGENT_DATABASE: must be")


def test_finding_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="robust-agent init"):
        find_config(None)
    for name in ("robust-agent.yaml", "a.yaml", "b.yaml"):
        Path(name).touch()
    assert find_config(None).name == "robust-agent.yaml"
    monkeypatch.setenv("ROBUST_AGENT_CONFIG", "a.yaml")
    assert (find_config(None).name, find_config(Path("b.yaml")).name) == ("a.yaml", "b.yaml")


class Protocol(Section, frozen=True):
    arms: dict[str, float] | tuple[str, ...]
    duration: Span
    units: int = 0
    blind: bool = False


def test_another_kind_of_document(tmp_path):
    (tmp_path / "trial.yaml").write_text("duration: 2d\nunits: 20_000\nblind: yes\narms:\n  1.10: 0.9\n")
    document = read_document(tmp_path / "trial.yaml", Protocol)
    assert document.value == Protocol({"1.10": 0.9}, 2 * DAY, 20_000, True)
    assert str((document.place / "arms" / "1.10").error("too large")).endswith("line 5: arms.1.10: too large")


@settings(max_examples=150)
@given(
    place=st.integers(0, len(BINARY)),
    cut=st.integers(0, 8),
    text=st.text("ab:[]{},&*!|-?\"'\\ \n\t%<\0", max_size=4),
)
def test_any_slip_loads_or_is_explained(load, place, cut, text):
    try:
        assert load(BINARY[:place] + text + BINARY[place + cut :]).models
    except ConfigError as error:
        assert "robust-agent.yaml" in str(error)
