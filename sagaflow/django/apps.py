"""The Django app, and the SAGAFLOW setting."""

from django.apps import AppConfig
from django.conf import settings

from sagaflow.core.protocol.errors import ConfigurationError
from sagaflow.django.adapter import django
from sagaflow.settings import Settings

_KEYS = ("DATABASE", *(name.upper() for name in Settings.model_fields))


class SagaflowConfig(AppConfig):
    name = "sagaflow.django"
    label = "sagaflow"


def _from_django() -> dict[str, str]:
    given = {key: value for key, value in getattr(settings, "SAGAFLOW", {}).items() if value not in (None, "")}
    if unknown := [key for key in given if key not in _KEYS]:
        raise ConfigurationError(f"settings.SAGAFLOW has {unknown[0]!r}. It takes only: {', '.join(_KEYS)}.")
    if alias := given.pop("DATABASE", None):
        if "DATABASE_URL" in given or (adapter := django(alias)).vendor != "postgresql":
            raise ConfigurationError(
                f"settings.SAGAFLOW has DATABASE {alias!r}. That must be a PostgreSQL database, for the orchestrators, "
                "and takes the place of DATABASE_URL. For any other, give DATABASE_URL alone."
            )
        given["DATABASE_URL"] = adapter.url
    return {
        key.lower(): ",".join(value) if isinstance(value, list | tuple) else str(value) for key, value in given.items()
    }


# This cannot wait for `ready`, because another app's models may make a client as they are imported.
Settings.from_framework = _from_django
