import pytest

from tests.render.samples import MODEL, marked_up_report


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    return marked_up_report(tmp_path_factory.mktemp("report"))


@pytest.fixture
def model(report):
    return report.models[MODEL]
