import pytest

from tests.support.answering import tersely


@pytest.fixture(autouse=True)
def _terse(request):
    """A test that asks for `worded` gets all of the sentences."""
    if "worded" in request.fixturenames:
        yield
    else:
        with tersely():
            yield


@pytest.fixture
def worded():
    pass
