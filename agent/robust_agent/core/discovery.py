"""A metric, a task, a kind of input or a section is added by adding its file."""

import importlib
import pkgutil


def import_modules_of(package: str) -> None:
    """Each registers what it defines. They come in the order of their names."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
