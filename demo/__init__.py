"""The example shop under failure, on real servers or embedded. Run it with `make demo`."""


class DemoError(Exception):
    """The demo cannot go on. The message says why."""
