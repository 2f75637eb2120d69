"""Imports the app that a `module:attribute` argument names."""

import difflib
import importlib
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from sagaflow.cli.common.exits import users_packages
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.errors import ConfigurationError

if TYPE_CHECKING:
    from sagaflow.store.service.adapter import Adapter


def load_app(target: str) -> App:
    module, attribute = _find(target, "an app", "app")
    if not hasattr(module, attribute):
        raise ConfigurationError(
            f'Module "{module.__name__}" has no attribute "{attribute}". {_suggest(module, attribute)}'
        )
    app = getattr(module, attribute)
    if not isinstance(app, App):
        raise ConfigurationError(f'"{target}" is a {type(app).__name__}, not an App. {_suggest(module, attribute)}')
    return app


def load_database(target: str) -> "Adapter":
    from sagaflow.store.service.adapter import Adapter

    module, attribute = _find(target, "a database", "db")
    if not isinstance(adapter := getattr(module, attribute, None), Adapter):
        raise ConfigurationError(f'"{target}" is not a database. Name what django() or sqlalchemy() has returned.')
    return adapter


@cache
def set_up_django() -> None:
    """Its models cannot be imported before this, and its settings may have sagaflow's."""
    if (name := os.environ.get("DJANGO_SETTINGS_MODULE")) and find_spec("django"):
        _import(name)
        importlib.import_module("django").setup()


def _find(target: str, what: str, usual: str) -> tuple[ModuleType, str]:
    name, _, attribute = target.partition(":")
    if name.endswith(".py") or not _is_dotted_name(name) or not attribute.isidentifier():
        guess = name.removeprefix("./").removesuffix(".py").replace("/", ".")
        example = f"{guess}:{attribute if attribute.isidentifier() else usual}"
        raise ConfigurationError(
            f'"{target}" does not name {what}. '
            f"Write it as module:attribute, as in {example if _is_dotted_name(guess) else f'shop.orders:{usual}'}."
        )
    set_up_django()
    return _import(name), attribute


def _is_dotted_name(name: str) -> bool:
    return all(part.replace("-", "_").isidentifier() for part in name.split("."))


def _import(name: str) -> ModuleType:
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    users_packages.add(name.partition(".")[0])
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports is missing.
        raise ConfigurationError(
            f'There is no module "{error.name}" in {folder} or among the installed packages. '
            "Check the name, and run the command from the folder that holds it."
        ) from None


def _suggest(module: ModuleType, attribute: str) -> str:
    if apps := [name for name, value in vars(module).items() if isinstance(value, App)]:
        return f"Did you mean {module.__name__}:{difflib.get_close_matches(attribute, apps, 1, 0)[0]}?"
    value = getattr(module, attribute, None)
    if isinstance(value, Saga | Participant):
        kind = "sagas" if isinstance(value, Saga) else "participants"
        return f"Write `app = App({kind}=[{attribute}])` in the module and name that."
    return "Write `app = App(sagas=[...], participants=[...])` in the module and name that."
