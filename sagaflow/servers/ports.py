"""Ports on the loopback interface."""

import random
import socket
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"

# These ports are below the kernel's range for outgoing connections, so that no such connection takes a server's
# port while the server is stopped.
CANDIDATES = range(20_000, 32_000)


def free_ports() -> Iterator[int]:
    """Yield distinct ports that nothing is bound to."""
    # Use SystemRandom, because two processes that give `random` the same seed would choose the same ports.
    for port in random.SystemRandom().sample(CANDIDATES, 500):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        yield port
    raise OSError(f"no port from {CANDIDATES.start} to {CANDIDATES.stop} is free on {LOOPBACK}")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
