import pytest

from streamdrift.kernels import library as loading
from streamdrift.kernels.build import COPIES
from tests.support.needs import absent


@pytest.fixture(params=COPIES.values())
def library(request):
    """Each copy of the kernels in turn."""
    copies = {each.copy: each for each in loading.runnable()}
    if not copies:
        absent("the compiled kernels (install a C compiler, and then streamdrift again)")
    if request.param not in copies:
        pytest.skip(f"this processor has no {request.param}")
    return copies[request.param]


@pytest.fixture
def both(library, monkeypatch):
    """Gives what a function returns on NumPy, and then with the kernels, of which it must have called `kernel`."""

    def run(kernel, function):
        called, call = set(), library.call
        monkeypatch.setattr(loading, "_fastest", lambda: None)
        expected = function()
        monkeypatch.setattr(loading, "_fastest", lambda: library)
        monkeypatch.setattr(library, "call", lambda name, *arguments: (called.add(name), call(name, *arguments)))
        found = function()
        assert kernel in called
        return expected, found

    return run
