"""Count what a file or folder holds besides examples, so that nothing is left out in silence."""

from collections import Counter

from tfserve_export.core.phrases import counted

Skipped = Counter[str]
EMPTY_ROW, TITLE_ROW, REPEATED_HEADER, OTHER_FILE = "empty row", "title row", "repeated header", "other file"


def skipped_text(skipped: Skipped) -> str:
    return ", ".join(counted(count, kind) for kind, count in skipped.items())
