"""Add "sagaflow.django" to INSTALLED_APPS. It needs the `django` extra."""

from sagaflow.django.adapter import django

__all__ = ["django"]
