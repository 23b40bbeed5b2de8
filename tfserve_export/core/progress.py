"""How long work tells whoever waits for it what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]


def quietly(_stage: str) -> None:
    """The progress that nobody watches."""
