"""What the server demands of a folder of versions."""

from collections.abc import Iterator
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.findings import Finding, error, warning
from tfserve_export.core.phrases import listing


def folder_rules(base: Path) -> tuple[list[Finding], list[Path]]:
    """Findings on the layout, and the SavedModels to examine."""
    if layout.graph_file(base):
        if layout.version_number(base.name) is not None:
            return [], [base]
        remedy = "Move it to NAME/1/, and give the server NAME."
        return [
            warning("layout.not-numbered", f"{base.name} is not a number, so a server finds no version here.", remedy)
        ], [base]
    numbered = [child for child in sorted(base.iterdir()) if layout.version_number(child.name) is not None]
    ignored = [child for child in sorted(base.iterdir()) if child not in numbered and layout.graph_file(child)]
    models = [child for child in layout.versions(base).values() if layout.graph_file(child)]
    return list(_faults(base, numbered, ignored)), models or ignored


def _faults(base: Path, numbered: list[Path], ignored: list[Path]) -> Iterator[Finding]:
    if not numbered:
        yield error(
            "layout.no-versions",
            f"No versions of the model were found in {base}.",
            "A version is a folder named by a number: NAME/1/saved_model.pb.",
        )
    if ignored:
        yield warning(
            "layout.ignored",
            f"The server ignores {listing(child.name for child in ignored)}.",
            "Name each version by a whole number.",
        )
    for child in numbered:
        if (child / "export.meta").exists() and not layout.graph_file(child):
            yield error(
                "layout.session-bundle",
                f"{child.name} is a session bundle, which no server has read since 2.0.",
                "Convert it: tfserve-export source=FOLDER",
            )
        elif not layout.graph_file(child):
            yield error(
                "layout.no-graph",
                f"{child.name} counts as a version, but has no saved_model.pb.",
                "Remove it, or finish copying it.",
            )
    numbers = [layout.version_number(child.name) for child in numbered]
    twins = [child.name for child, number in zip(numbered, numbers, strict=True) if numbers.count(number) > 1]
    if twins:
        yield warning(
            "layout.same-version", f"{listing(twins)} are the same version to the server.", "Remove all but one."
        )
