import shutil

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


@pytest.fixture
def page(browser):
    """A tab of 1280 × 800. An error in its scripts, or a request for anything but a file, fails the test."""
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True), []
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []
