"""Imports the app that a `module:attribute` argument names."""

import difflib
import importlib
import sys
from pathlib import Path
from types import ModuleType

from sagaflow.cli.common.exits import users_packages
from sagaflow.core.definition.app import App
from sagaflow.core.definition.participant import Participant
from sagaflow.core.definition.saga import Saga
from sagaflow.core.protocol.errors import ConfigurationError


def load_app(target: str) -> App:
    name, _, attribute = target.partition(":")
    if name.endswith(".py") or not _is_dotted_name(name) or not attribute.isidentifier():
        guess = name.removeprefix("./").removesuffix(".py").replace("/", ".")
        example = f"{guess}:{attribute if attribute.isidentifier() else 'app'}"
        raise ConfigurationError(
            f'"{target}" does not name an app. '
            f"Write it as module:attribute, as in {example if _is_dotted_name(guess) else 'shop.orders:app'}."
        )
    module = _import(name)
    if not hasattr(module, attribute):
        raise ConfigurationError(f'Module "{name}" has no attribute "{attribute}". {_suggest(module, attribute)}')
    app = getattr(module, attribute)
    if not isinstance(app, App):
        raise ConfigurationError(f'"{target}" is a {type(app).__name__}, not an App. {_suggest(module, attribute)}')
    return app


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
