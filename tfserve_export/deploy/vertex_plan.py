"""What deploying one version to Vertex AI consists of, and the same as gcloud commands. Needs no SDK."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.serving.needs import flags_of_folder
from tfserve_export.serving.server_files import SERVER, image_tag, model_flags

PORT = 8080
_SERVED_AS = "model"  # inside the container, whatever the model is called
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")
_MAX_BUCKET_PART = 63  # between dots
_MAX_DISPLAY_NAME = 128
_MAX_OBJECT_BYTES = 1024


@dataclass(frozen=True)
class DeploymentPlan:
    folder: Path
    project: str
    region: str
    destination: str  # BUCKET, or gs://BUCKET/PREFIX
    endpoint_name: str
    machine_type: str
    replicas: int
    own_image: str | None
    server_version: str | None

    def __post_init__(self) -> None:
        """Checks every name now, as the service would refuse each only after the earlier steps had created things."""
        if not _BUCKET.fullmatch(self.bucket) or max(map(len, self.bucket.split("."))) > _MAX_BUCKET_PART:
            raise InputError(
                "--bucket must be BUCKET or gs://BUCKET/PREFIX, where BUCKET has 3 to 63 characters in lower case; "
                f"found {self.destination}."
            )
        if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]*:)?[A-Za-z0-9][A-Za-z0-9_-]*", self.project):
            raise InputError(
                f"--project must be an ID such as my-project or example.com:my-project; found {self.project}."
            )
        if not re.fullmatch(r"[A-Za-z-]+[0-9]*(?<!-[a-z])", self.region):
            raise InputError(f"--region must be a region, not a zone, such as us-central1; found {self.region}.")
        if len(self.endpoint_name) > _MAX_DISPLAY_NAME:
            raise InputError(
                f"An endpoint's name can have {_MAX_DISPLAY_NAME} characters; found {len(self.endpoint_name)} in "
                f"{self.endpoint_name}. Give a shorter one with --endpoint."
            )
        if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)+", self.machine_type):
            raise InputError(f"--machine-type must be a name such as n1-standard-2; found {self.machine_type}.")
        for name in map(self.blob_name, self.files):
            if re.search(r"[\r\n\ud800-\udfff]", name) or len(name.encode()) > _MAX_OBJECT_BYTES:
                raise InputError(
                    f"A name in Cloud Storage is one line of at most {_MAX_OBJECT_BYTES} bytes of UTF-8; found "
                    f"{name!r}. Change the prefix in --bucket, or the file's name."
                )

    @property
    def parent(self) -> str:
        return f"projects/{self.project}/locations/{self.region}"

    # The IDs follow from what is deployed, so a repeated request or run finds what the first one made.

    @property
    def model_id(self) -> str:
        return f"tfserve-{_digest(self.artifact_uri, self.container)[:24]}"

    def endpoint_id(self, attempt: int) -> str:
        return _nine_digits(self.endpoint_name, attempt)

    @property
    def deployed_id(self) -> str:
        return _nine_digits(self.model_id, self.machine_type, self.replicas)

    @property
    def version(self) -> int:
        return layout.version_number(self.folder.name) or 1

    @property
    def display_name(self) -> str:
        ending = f" {self.version}"
        return layout.model_name(self.folder)[: _MAX_DISPLAY_NAME - len(ending)] + ending

    @property
    def bucket(self) -> str:
        return self.destination.removeprefix("gs://").partition("/")[0]

    @cached_property
    def files(self) -> list[Path]:
        """saved_model.pb comes last: a server that finds it loads whatever else is there."""
        files = filter(Path.is_file, self.folder.rglob("*"))
        return sorted(files, key=lambda file: (layout.arrival_order(file.name), file))

    @cached_property
    def base(self) -> str:
        """A folder of versions that holds this one alone, named by its content so that no upload changes another's."""
        digest = hashlib.sha256()
        for file in self.files:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        prefix = self.destination.removeprefix("gs://").partition("/")[2].strip("/")
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", layout.model_name(self.folder))
        return "/".join(filter(None, [prefix, name, f"v{self.version}-{digest.hexdigest()[:10]}"]))

    @property
    def artifact_uri(self) -> str:
        return f"gs://{self.bucket}/{self.base}"

    def blob_name(self, file: Path) -> str:
        return f"{self.base}/{self.version}/{file.relative_to(self.folder).as_posix()}"

    @property
    def image(self) -> str:
        """Vertex AI pulls only from the project's own registry, in the model's region."""
        repository = f"{self.region}-docker.pkg.dev/{self.project.replace(':', '/')}/serving"
        return self.own_image or f"{repository}/tensorflow-serving:{image_tag(self.server_version)}"

    @property
    def arguments(self) -> list[str]:
        flags = model_flags(_SERVED_AS, "$(AIP_STORAGE_URI)", labelled=False, needed=flags_of_folder(self.folder))
        return [f"--rest_api_port={PORT}", *flags]

    @property
    def container(self) -> dict[str, object]:
        return {
            "image_uri": self.image,
            "command": [f"/usr/bin/{SERVER}"],
            "args": self.arguments,
            "ports": [{"container_port": PORT}],
            "predict_route": f"/v1/models/{_SERVED_AS}:predict",
            "health_route": f"/v1/models/{_SERVED_AS}",
        }

    def gcloud(self, *arguments: str) -> str:
        return shlex.join(["gcloud", "ai", *arguments, f"--project={self.project}", f"--region={self.region}"])

    def image_commands(self) -> list[str]:
        """Once for each project and region."""
        public = f"tensorflow/serving:{image_tag(self.server_version)}"
        repository = ["artifacts", "repositories", "create", "serving", "--repository-format=docker"]
        commands = [
            ["gcloud", *repository, f"--location={self.region}", f"--project={self.project}"],
            ["gcloud", "auth", "configure-docker", self.image.partition("/")[0]],
            ["docker", "pull", "--platform=linux/amd64", public],
            ["docker", "tag", public, self.image],
            ["docker", "push", self.image],
        ]
        return [] if self.own_image else [shlex.join(each) for each in commands]

    def commands(self) -> list[str]:
        """A shell script with the steps of `deploy`, but without its trial of the new model or its resuming."""
        return [*self._upload_commands(), *self._register_commands(), *self._deploy_commands()]

    def _upload_commands(self) -> Iterator[str]:
        for file in self.files:
            yield shlex.join(["gcloud", "storage", "cp", str(file), f"gs://{self.bucket}/{self.blob_name(file)}"])

    def _register_commands(self) -> Iterator[str]:
        yield self.gcloud(
            "models",
            "upload",
            f"--display-name={self.display_name}",
            f"--artifact-uri={self.artifact_uri}",
            f"--container-image-uri={self.image}",
            f"--container-command=/usr/bin/{SERVER}",
            f"--container-args={','.join(self.arguments)}",
            f"--container-ports={PORT}",
            f"--container-predict-route={self.container['predict_route']}",
            f"--container-health-route={self.container['health_route']}",
        )
        yield f"MODEL=$({self._newest('models', self.display_name)})"

    def _deploy_commands(self) -> Iterator[str]:
        find = self._newest("endpoints", self.endpoint_name)
        create = self.gcloud("endpoints", "create", f"--display-name={self.endpoint_name}")
        yield f'[ -n "$({find})" ] || {create}'
        yield f"ENDPOINT=$({find})"
        deploy = self.gcloud(
            "endpoints",
            "deploy-model",
            f"--display-name={self.display_name}",
            f"--machine-type={self.machine_type}",
            f"--min-replica-count={self.replicas}",
            "--traffic-split=0=100",
        )
        yield f'{deploy} --model="$MODEL" "$ENDPOINT"'
        sample = self.folder / layout.SAMPLE_REQUEST
        if sample.is_file():
            yield self.gcloud("endpoints", "predict", f"--json-request={sample}") + ' "$ENDPOINT"'

    def _newest(self, kind: str, name: str) -> str:
        by_name = f"--filter=displayName={json.dumps(name, ensure_ascii=False)}"
        return self.gcloud(kind, "list", by_name, "--sort-by=~createTime", "--limit=1", "--format=value(name)")


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _nine_digits(*values: object) -> str:
    """Valid as the ID of an endpoint and of a deployed model."""
    return str(10**8 + int(_digest(*values), 16) % (9 * 10**8))
