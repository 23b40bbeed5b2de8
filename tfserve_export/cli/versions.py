"""List the published versions of a model, with their labels, sources and scores."""

from tfserve_export.cli.options import add_base, base_place, parser_for
from tfserve_export.cli.terminal import aligned, say, show_json
from tfserve_export.core.phrases import size_text
from tfserve_export.core.scores import MEASURES, measure_of, score_text
from tfserve_export.releases import store_at
from tfserve_export.releases.history import Release, releases


def main(arguments: list[str]) -> int:
    parser = parser_for("versions", __doc__)
    add_base(parser)
    options = parser.parse_args(arguments)
    base = base_place(options.base)
    listed, unloadable = releases(store_at(base))
    if options.json:
        show_json({"name": base.name, "versions": listed, "unloadable": unloadable})
        return 0
    for line in aligned([("version", "labels", "created", "size", "score", "from"), *map(_row, listed)]):
        say(line)
    for each in unloadable:
        say(f"{each} Unless it is still being copied, remove it: it holds up a server's start.", "yellow")
    return 0


def _row(release: Release) -> tuple[str, ...]:
    metrics = release.metrics or {}
    measure = measure_of(metrics)
    if release.copy_of is not None:
        origin = f"a copy of version {release.copy_of}"
    elif release.source is not None:
        origin = (release.source or "a model in memory") + ("" if release.step is None else f", step {release.step}")
    else:
        origin = release.note or "another tool"
    return (
        f"{release.version}{' (live)' * release.live}",
        ", ".join(release.labels) or "-",
        release.created or "-",
        size_text(release.bytes),
        f"{MEASURES[measure]} {score_text(measure, metrics[measure])}" if measure else "-",
        origin,
    )
