"""Versions that are Python callables."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from robust_agent.config.document import Place


class ModelFailure(Exception):
    """The model gave no usable answer to these rows. It is counted, and the benchmark goes on."""


class Refusal(ModelFailure):
    """The server turned the request down, so the model never saw these rows."""


class Importer:
    """Finds `file.py:name` and `package.module:name`. A file that several versions share runs once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[Path, ModuleType] = {}

    def find(self, reference: str, place: Place) -> Callable[[Any], Any]:
        module, _, name = reference.rpartition(":")
        if not module or not name:
            raise place.error("write a callable as FILE.py:NAME or MODULE:NAME, and a server as http://...")
        try:
            found = attrgetter(name)(self._import(module))
        except (Exception, SystemExit) as error:
            raise place.error(f"{reference} cannot be loaded: {described(error)}") from None
        if not callable(found):
            raise place.error(f"{reference} is a {type(found).__name__}, which cannot be called")
        return found  # type: ignore[no-any-return]

    def _import(self, module: str) -> ModuleType:
        if not module.endswith(".py"):
            _search(self._folder)
            return importlib.import_module(module)
        path = (self._folder / module).resolve()
        if path not in self._modules:
            _search(path.parent)
            # Named by its path: v1/model.py and v2/model.py must not pass for each other.
            spec = importlib.util.spec_from_file_location(f"{path.stem}_{zlib.crc32(bytes(path)):x}", path)
            assert spec and spec.loader
            self._modules[path] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(self._modules[path])
        return self._modules[path]


def guarded(function: Callable[[Any], Any], batch: object) -> Any:
    try:
        return function(batch)
    except (Exception, SystemExit) as error:
        raise ModelFailure(described(error)) from None


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _search(folder: Path) -> None:
    if (name := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, name)
