"""A picture of the site's first screen, for a README. It needs playwright, and a Chromium on PATH.

python -m emx_cgen.harness.publishing.picture docs/matrix.png
"""

import argparse
import shutil
from pathlib import Path

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness.publishing.coverage import Coverage
from emx_cgen.harness.publishing.ledger import Ledger
from emx_cgen.harness.publishing.site import write_site
from emx_cgen.harness.records import store
from emx_cgen.temporary import TemporaryFolder

_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def picture(expectations: Path) -> bytes:
    from playwright.sync_api import sync_playwright

    if not (chromium := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), "")):
        raise HarnessError("Chromium was not found", "install it (Debian: chromium)")
    coverage = Coverage(Ledger(store.load_existing(expectations)))
    with TemporaryFolder() as folder, sync_playwright() as playwright:
        write_site(coverage, expectations, folder, with_trend=False)
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        page = browser.new_page(viewport={"width": 1480, "height": 1000}, offline=True)
        page.goto((folder / "index.html").as_uri())
        return page.screenshot()


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.picture", description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="the PNG to write")
    parser.add_argument("--expectations", metavar="DIR", type=Path, default=Path("expectations"))
    options = parser.parse_args()
    try:
        write_files({options.file: picture(options.expectations)})
    except HarnessError as error:
        parser.error(error.with_way_out())


if __name__ == "__main__":
    main()
