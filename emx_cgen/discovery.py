"""Operators and kernels register themselves, so a new module needs no list to be kept."""

import importlib
import pkgutil


def import_all(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
