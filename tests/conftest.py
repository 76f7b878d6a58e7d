import importlib.util

from tests.support.needs import absent


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and importlib.util.find_spec("torch") is None:
        absent('torch (pip install ".[torch]")')
