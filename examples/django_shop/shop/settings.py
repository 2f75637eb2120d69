"""SHOP_DATABASE_URL is that of PostgreSQL, MySQL or MariaDB. Without it the shop uses an SQLite file."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

SECRET_KEY = os.environ.get("SHOP_SECRET_KEY", "only for trying the example on loopback")
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "static/"

INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "sagaflow.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": Path.cwd() / "shop.sqlite3"}
if (_url := urlsplit(os.environ.get("SHOP_DATABASE_URL", ""))).scheme:
    _database = {
        "ENGINE": f"django.db.backends.{_url.scheme}",
        "NAME": _url.path[1:],
        "USER": unquote(_url.username or ""),
        "PASSWORD": unquote(_url.password or ""),
        "HOST": _url.hostname,
        "PORT": _url.port,
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }
if _url.scheme == "mysql":
    import pymysql

    pymysql.install_as_MySQLdb()
DATABASES = {"default": _database}

SAGAFLOW = {"NAMESPACE": "shop"}  # The URLs come from SAGAFLOW_BROKER_URL and SAGAFLOW_DATABASE_URL.
