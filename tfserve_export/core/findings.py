"""The result of one check."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """Programs should go by `code`, which stays the same from release to release. The wording may change."""

    check: str
    level: Level
    message: str
    remedy: str = ""
    code: str = ""  # the check and, for a warning or an error, a dot and the case: "rows.mixed"

    def __post_init__(self) -> None:
        if not self.code:
            object.__setattr__(self, "code", self.check)

    def __str__(self) -> str:
        return f"{self.check}: {self.message} {self.remedy}".strip()


def ok(code: str, message: str) -> Finding:
    return _finding(code, "ok", message, "")


def warning(code: str, message: str, remedy: str) -> Finding:
    return _finding(code, "warning", message, remedy)


def error(code: str, message: str, remedy: str) -> Finding:
    return _finding(code, "error", message, remedy)


def _finding(code: str, level: Level, message: str, remedy: str) -> Finding:
    return Finding(check=code.partition(".")[0], level=level, message=message, remedy=remedy, code=code)


def has_errors(findings: list[Finding]) -> bool:
    return any(finding.level == "error" for finding in findings)
