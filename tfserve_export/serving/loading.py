"""How a server loads versions: how long it waits for a folder to become whole, and how many it loads at once."""

from dataclasses import dataclass
from pathlib import Path

from tfserve_export.core import layout


@dataclass(frozen=True)
class Loading:
    """The server's own defaults are 5 retries, a minute apart, with no thread to spare.

    A late file then costs a minute, and one incomplete folder holds up every other version for five. More retries
    are not simply better, since a server that starts beside such a folder opens no port until they are used up.
    """

    retries: int = 60
    retry_seconds: float = 1.0
    threads: int = 4  # with 0, one load follows another, and none is called off

    def flags(self) -> list[str]:
        return [
            f"--max_num_load_retries={self.retries}",
            f"--load_retry_interval_micros={round(self.retry_seconds * 1_000_000)}",
            f"--num_load_threads={self.threads}",
        ]


USUAL_LOADING = Loading()
WHILE_DOWNLOADING = Loading(retries=600)  # a copy of a bucket is incomplete until its weights have arrived


def why_incomplete(folder: Path) -> str | None:
    if layout.graph_file(folder):
        return None
    return f"{folder} has no {layout.GRAPH_FILES[0]}. Unless it is still being copied, remove it."
