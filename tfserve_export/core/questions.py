"""What the evidence leaves open. A stage returns its questions, and nothing is published until the recipe answers."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.phrases import counted

ACCEPT = "verify.accept"
_WIDEST = 50  # setting that the others are lined up with


@dataclass(frozen=True)
class Question:
    """A fact whose possible readings give different replies."""

    key: str  # of the configuration, which settles it
    seen: str  # the evidence, in whole sentences
    readings: Mapping[str, str]  # by each value as it is typed: when that one is right
    otherwise: Mapping[str, str] = field(default_factory=dict)  # the same by KEY=VALUE, for readings of other keys

    @property
    def settings(self) -> dict[str, str]:
        """Each KEY=VALUE that answers the question, and when it is the right one."""
        return {**{f"{self.key}={value}": meaning for value, meaning in self.readings.items()}, **self.otherwise}

    def lines(self) -> list[str]:
        """One for each reading, to add to the command."""
        typed = {_for_a_shell(setting): meaning for setting, meaning in self.settings.items()}
        width = min(max(map(len, typed)), _WIDEST)
        return [f"{setting:<{width}}  # {meaning}" for setting, meaning in typed.items()]

    def __str__(self) -> str:
        return "\n".join([self.seen, *(f"  {line}" for line in self.lines())])


def _for_a_shell(setting: str) -> str:
    return setting if re.fullmatch(r"[\w.,:/=\[\]-]+", setting) else shlex.quote(setting)


def doubt(topic: str, seen: str, meaning: str, otherwise: Mapping[str, str] = {}) -> Question:
    """Evidence against what the recipe states. The user corrects the recipe, or sets `verify.accept.<topic>`."""
    return Question(f"{ACCEPT}.{topic}", seen, {"true": meaning}, otherwise)


class OpenQuestions(InputError):
    """The model can be read in ways that give different replies, and the recipe does not say which is meant."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self.questions = list({str(question): question for question in questions}.values())
        super().__init__(self.questions)

    def __str__(self) -> str:
        heading = (
            f"The evidence leaves {counted(len(self.questions), 'question')} open, so nothing was published. "
            "Add the line that is true to the command, or to the recipe as KEY: VALUE."
        )
        return "\n\n".join([heading, *map(str, self.questions)])


def require_answers(questions: Sequence[Question]) -> None:
    if questions:
        raise OpenQuestions(questions)


@contextmanager
def still_open(questions: Sequence[Question]) -> Iterator[None]:
    """For work that goes on with a provisional reading, to find every question in one run.

    That work may fail only because the reading is wrong, so the questions are reported in place of its failure.
    """
    try:
        yield
    except OpenQuestions as more:
        raise OpenQuestions([*questions, *more.questions]) from None
    except ExportError:
        require_answers(questions)
        raise
