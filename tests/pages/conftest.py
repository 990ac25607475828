import pytest

from tests.pages import site


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    """A sidecar with a token, whose jobs have run once. Tests change only the model `decided`."""
    with site.serving(tmp_path_factory.mktemp("fleet"), *site.fleet(), token=site.TOKEN) as running:
        yield running
