"""Reading the values of options that pytest and the commands share. It imports nothing heavy, for --help's sake."""

import argparse
import json
import math
from typing import Any


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")
    return min(float(text), 1e6)  # timers overflow on more


def backend_option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, such as optimize=false, not {text!r}")
    if key == "target":
        raise argparse.ArgumentTypeError("use --target, which also selects that target's expectations")
    try:
        # Python's spelling too, since the text "False" would count as true.
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value
