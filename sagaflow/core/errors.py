"""The exceptions that sagaflow raises, and the two that handlers raise."""


class SagaflowError(Exception):
    """Base of every error whose message is written for the user: what happened and what to do."""
