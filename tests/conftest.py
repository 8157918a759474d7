import os
import shutil

import pytest

from emx_cgen.errors import MissingDependencyError

# Every compilation of the tests, in child processes too, has its IR verified after each stage.
os.environ["EMX_CGEN_VERIFY_IR"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A missing library or emulator is a visible skip that names its package."""
    try:
        return (yield)
    except MissingDependencyError as error:
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call  # fixtures build models too


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, kept off the network."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium was not found; install it (Debian: chromium)")
    flags = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def _tab(browser):
    """Opening a tab takes longer than most tests, so a module shares one. With it comes the list of its faults."""
    tab, faults = browser.new_page(offline=True), []
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    return tab, faults


@pytest.fixture
def page(_tab):
    """A blank tab of 1280 × 800. An error in its scripts, or a request for anything but a file, fails the test."""
    tab, faults = _tab
    tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 800})
    faults.clear()
    yield tab
    assert faults == []


@pytest.fixture(autouse=True, scope="session")
def _no_enclosing_repository():
    """A git hook sets these, and the tests' own git commands would then act on this repository."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE":
            patch.delenv(variable, raising=False)
        yield
