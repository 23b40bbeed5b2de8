"""Check a version, upload it, deploy it to a Vertex AI endpoint, and replay its sample request there."""

import argparse

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.cli.options import parser_for, positive
from tfserve_export.cli.terminal import progress, say, section, show_findings, show_json
from tfserve_export.config.schema import TargetSection
from tfserve_export.core import layout
from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.extras import needs_extra
from tfserve_export.core.findings import Finding, error, has_errors
from tfserve_export.core.paths import local_path
from tfserve_export.deploy.vertex_plan import DeploymentPlan
from tfserve_export.serving.server_files import image_tag


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    plan = _plan(options)
    with progress() as show_stage:
        show_stage("Checking the model")
        findings = _checked(plan)
        if not options.dry_run:
            with needs_extra("vertex"):
                from tfserve_export.deploy.vertex import Deployment
            deployment = Deployment(plan, show_stage, options.timeout, options.stand_in)
            findings.append(deployment.run())
    if options.dry_run:
        _show_commands(plan, findings, as_json=options.json)
    elif options.json:
        resources = {"created": deployment.created, "displaced": deployment.displaced}
        traffic = {"deployed_model_id": plan.deployed_id, "earlier_split": deployment.earlier_split}
        show_json({"endpoint": deployment.endpoint, **traffic, **resources, "findings": findings})
    else:
        say(f"Deployed {plan.display_name} to {deployment.endpoint}", "bold green")
        show_findings(findings)
        section("Created, each with the command that removes it, in this order", reversed(deployment.created))
        section("Still running on this endpoint, now without traffic", deployment.displaced)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("deploy", __doc__)
    parser.add_argument("model", help="a version, or a folder of versions")
    parser.add_argument("--project", required=True)
    parser.add_argument("--region", required=True)
    parser.add_argument("--bucket", required=True, help="an existing bucket: BUCKET or gs://BUCKET/PREFIX")
    parser.add_argument(
        "--endpoint", help="the display name of the endpoint to create or reuse (default: the model's name)"
    )
    parser.add_argument("--machine-type", default="n1-standard-2", help="default: %(default)s")
    parser.add_argument("--replicas", type=positive, default=1)
    parser.add_argument("--image", help="a TensorFlow Serving image in your Artifact Registry (default: see --dry-run)")
    parser.add_argument(
        "--timeout", type=float, default=3600, metavar="SECONDS", help="for each operation (default: %(default)s)"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the same steps as gcloud commands; needs no credentials"
    )
    parser.add_argument(
        "--stand-in", metavar="URL", help="for tests: a server on this machine to call instead of Google"
    )
    return parser


def _plan(options: argparse.Namespace) -> DeploymentPlan:
    folder = layout.version_folder(local_path(options.model).resolve())
    manifest = read_manifest(folder)
    return DeploymentPlan(
        folder=folder,
        project=options.project,
        region=options.region,
        destination=options.bucket,
        endpoint_name=options.endpoint or layout.model_name(folder),
        machine_type=options.machine_type,
        replicas=options.replicas,
        own_image=options.image,
        server_version=manifest.config["target"]["version"] if manifest else None,
    )


def _checked(plan: DeploymentPlan) -> list[Finding]:
    from tfserve_export.artefacts.savedmodel.platforms import MAX_REQUEST_BYTES
    from tfserve_export.proof.examine import check

    release = plan.server_version and image_tag(plan.server_version)  # an old manifest may name one that never was
    findings = check(plan.folder, TargetSection(platform="vertex", version=release))[plan.folder]
    # The folder's name does not matter, as the upload gives it a number.
    findings = [finding for finding in findings if finding.check != "layout" or finding.level == "error"]
    samples = (plan.folder / name for name in (layout.SAMPLE_REQUEST, layout.SAMPLE_REPLY))
    if any(file.is_file() and file.stat().st_size > MAX_REQUEST_BYTES for file in samples):
        message = "Even one row is too large for the endpoint, so it could answer nothing."
        findings.append(error("target.large-row", message, "Export it as the warning says."))
    if has_errors(findings):
        raise CheckFailed(findings)
    return findings


def _show_commands(plan: DeploymentPlan, findings: list[Finding], *, as_json: bool) -> None:
    if as_json:
        show_json({"image_commands": plan.image_commands(), "commands": plan.commands(), "findings": findings})
        return
    show_findings(findings, stderr=True)  # standard output is a script
    once = plan.image_commands()
    if once:
        say("\n".join(["# Once for each project and region: put TensorFlow Serving into your registry.", *once, ""]))
    say("# Upload, register, deploy and ask. Deploying costs money by the hour.")
    say("# Unlike `deploy`, these commands give the new model all the traffic before it has answered.")
    say("\n".join(plan.commands()))
