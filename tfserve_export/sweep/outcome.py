"""The outcome of one job. It goes through a file, as launchers run jobs in other processes and on other machines."""

import json
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfserve_export.core.errors import ExportError
from tfserve_export.core.report import Export

_FILE = "job.json"


@dataclass(frozen=True)
class Outcome:
    job: int
    overrides: list[str]
    started: float
    ended: float
    exit_code: int = 0
    error: str = ""
    path: str = ""
    warnings: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)


def record(folder: Path, job: int, overrides: list[str], run: Callable[[], Export]) -> Outcome:
    started = time.time()
    try:
        export = run()
    except Exception as failure:  # even a bug of ours must not stop the other jobs
        is_expected = isinstance(failure, ExportError)
        text = str(failure) if is_expected else traceback.format_exc()
        outcome = Outcome(
            job, overrides, started, ended=time.time(), exit_code=getattr(failure, "exit_code", 1), error=text
        )
    else:
        warnings = [str(finding) for finding in export.checks if finding.level == "warning"]
        outcome = Outcome(
            job, overrides, started, time.time(), path=str(export.path), warnings=warnings, metrics=export.metrics
        )
    draft = folder / f"{_FILE}.part"  # an interrupted sweep reads whatever has the final name
    draft.write_text(json.dumps(asdict(outcome), indent=2), encoding="utf-8")
    draft.replace(folder / _FILE)
    return outcome


def read_outcomes(sweep_dir: Path) -> list[Outcome]:
    return [Outcome(**json.loads(file.read_bytes())) for file in sweep_dir.rglob(_FILE)]
