import compileall
import os
import re
import shutil
from pathlib import Path

import pytest

import emx_cgen
from emx_cgen.errors import MissingDependencyError
from emx_cgen.runner.counting import is_emulated
from emx_cgen.targets import TARGET_NAMES, find_target

# Every compilation of the tests, in child processes too, has its IR verified after each stage.
os.environ["EMX_CGEN_VERIFY_IR"] = "1"


def pytest_addoption(parser):
    parser.addoption("--allowed-skips", type=Path, help="a file of patterns; a skip that matches none of them fails")


def pytest_sessionstart(session):
    """Hundreds of child processes import the package, and under PYTHONDONTWRITEBYTECODE each would compile it."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(emx_cgen.__file__).parent, quiet=2)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test joins a tier by what it uses: the browser, or a target that it requires and this machine must emulate."""
    emulated = [name for name in TARGET_NAMES if is_emulated(find_target(name))]
    for item in items:
        code, parameters = item.function.__code__, item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [value for value in (*code.co_consts, *parameters) if isinstance(value, str)]
        if "browser" in item.fixturenames:
            item.add_marker("browser")
        elif "require_target" in code.co_names and any(name in emulated for name in names):
            item.add_marker("emulator")


def pytest_configure(config):
    """A plain `pytest` leaves the tiers out. With -m, -k or a path, it runs all that those select."""
    if not (config.option.markexpr or config.option.keyword) and config.args_source is config.ArgsSource.TESTPATHS:
        config.option.markexpr = "not (browser or emulator or slow)"


def _with_unlisted_skip_as_failure(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and (listed := config.option.allowed_skips):
        patterns = [line for line in listed.read_text().splitlines() if line and not line.startswith("#")]
        if not any(re.search(pattern, report.longrepr[2]) for pattern in patterns):
            report.outcome, report.longrepr = "failed", f"{listed} does not allow this skip: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _with_unlisted_skip_as_failure((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _with_unlisted_skip_as_failure((yield), collector.config)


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
