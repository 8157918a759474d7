import pytest

from emx_cgen.errors import MissingDependencyError


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A missing library or emulator is a visible skip that names its package."""
    try:
        return (yield)
    except MissingDependencyError as error:
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call  # fixtures build models too
