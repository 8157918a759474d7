"""`python -m emx_cgen`."""

import sys

from emx_cgen.cli import main

if __name__ == "__main__":
    sys.exit(main())
