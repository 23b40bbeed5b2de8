"""What is printed after an export."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfserve_export.cli.terminal import aligned, command, say, section, short, show_findings
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, place
from tfserve_export.core.phrases import size_text
from tfserve_export.core.report import Export
from tfserve_export.core.tensors import Spec
from tfserve_export.deploy.kserve import FILL_IN
from tfserve_export.releases import store_at
from tfserve_export.releases.labels import ModelConfigFile
from tfserve_export.releases.store import VersionStore
from tfserve_export.serving.needs import flags_of_store
from tfserve_export.serving.server_files import curl_command, serving_commands, serving_notes


def show_export(export: Export) -> None:
    version, source = place(str(export.path)), export.source
    path, store = short(version), store_at(version.parent)
    say(f"Published {path} ({size_text(export.metrics['bytes'])})", "bold green")
    step = "" if source["step"] is None else f", step {source['step']}"
    say(f"from {export.config['source'] if source['sample'] else source['path']} ({source['format']}{step})")
    for key, signature in export.signatures.items():
        sides = [(word, alias, port) for word in ("in", "out") for alias, port in signature[f"{word}puts"].items()]
        rows = [
            (word, alias, str(Spec(port["dtype"], port["shape"])).replace("[?", "[N")) for word, alias, port in sides
        ]
        section(f"Signature {key}", aligned(rows))
    section("Repairs", export.repairs)
    section("Optimisations", export.optimizations)
    say("\nChecks", "bold")
    show_findings(sorted(export.checks, key=lambda finding: finding.level))
    newest = max(store.versions())
    if newest > export.version:
        say(f"  A server takes the highest version, which is {newest}, not this one.", "yellow")

    section("Next", _next_steps(export, version, store))


def _next_steps(export: Export, version: Place, store: VersionStore) -> Iterator[str]:
    target, path = export.config["target"], short(version)
    if isinstance(path, Path) and (path / layout.SAMPLE_REQUEST).is_file():
        yield from ("# Try it", command("predict", path, path / layout.SAMPLE_REQUEST))
    else:
        yield from ("# See what is published", command("versions", store.place))
    configured_path = None
    with suppress(InputError):  # the export is published, whatever is wrong with that file
        config = ModelConfigFile.read(store)
        if config.exists:
            configured_path = config.model.base_path
    yield "# Serve it"
    yield from (f"# {note}" for note in serving_notes(store.place))
    yield from serving_commands(store.place, target["version"], configured_path, needed=flags_of_store(store))
    if isinstance(path, Path) and (path / layout.SAMPLE_REQUEST).is_file():
        yield from ("# Ask it", curl_command(path, export.name))
    if isinstance(path, Path) and target["platform"] == "vertex":
        options = ("--project", "PROJECT", "--region", "REGION", "--bucket", "BUCKET", "--dry-run")
        yield from ("# Deploy it", command("deploy", path, *options))
    if target["platform"] == "kserve":
        yield from _on_kserve(path, has_storage=bool(target["storage_uri"]))


def _on_kserve(version: Place, *, has_storage: bool) -> Iterator[str]:
    file = str(version / layout.KSERVE_SERVICE.as_posix())
    yield "# Deploy it"
    if isinstance(version, Path):
        yield "# Copy export_dir to target.storage_uri first." if has_storage else f"# {FILL_IN}"
        yield shlex.join(["kubectl", "apply", "-f", file])
    else:
        read = ["gcloud", "storage", "cat", file] if version.scheme == "gs" else ["aws", "s3", "cp", file, "-"]
        yield f"{shlex.join(read)} | kubectl apply -f -"
