"""The InferenceService that has KServe serve one published version.

KServe puts what `storageUri` names at /mnt/models, and starts its TensorFlow Serving runtime with our `args` after the
runtime's own. The server needs numbered folders there, so the URI names the model's folder. A model config file, which
overrides the runtime's --model_name and --model_base_path, then holds the server to the one version.
"""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfserve_export.config.schema import TargetSection
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, Url
from tfserve_export.serving.needs import flags_of_folder
from tfserve_export.serving.server_files import BATCHING_FILE, batching_flags, image_tag

UNKNOWN_STORAGE = "pvc://CLAIM/PATH"
FILL_IN = (
    f"In storageUri, replace {UNKNOWN_STORAGE} by the volume claim and the folder that hold a copy of export_dir, "
    "or export with target.storage_uri."
)
# KServe appends "-predictor-" and a revision or the namespace, and the result must fit a DNS label of 63 characters.
_MAX_NAME = 36
_DIGEST_LENGTH = 6


@dataclass(frozen=True)
class InferenceService:
    name: str
    storage_uri: str
    server_version: str | None

    @classmethod
    def of(cls, base: Place, target: TargetSection) -> Self:
        """For the model whose versions are in `base`. Raises InputError where KServe would misread its address."""
        storage = target.storage_uri or (str(base.parent) if isinstance(base, Url) else UNKNOWN_STORAGE)
        uri = f"{storage.rstrip('/')}/{base.name}/"  # without the last slash, S3 also gives NAME_2/
        # Kubernetes expands $(X) and $$ in the arguments of KServe's downloader, which parses an S3 address as a URL.
        misread = re.search(r"\$[($]|[?#]" if uri.startswith("s3://") else r"\$[($]", uri)
        if misread:
            raise InputError(
                f"KServe would misread the {misread[0]} in {uri}. Change name, export_dir or target.storage_uri."
            )
        return cls(service_name(base.name), uri, target.version)

    def write(self, folder: Path, version: int) -> None:
        """Put the resource, and the config file that it names, into a version's folder."""
        inside = f"{layout.KSERVE_BASE}/{version}"
        arguments = [f"--model_config_file={inside}/{layout.KSERVE_CONFIG.as_posix()}", *flags_of_folder(folder)]
        if (folder / BATCHING_FILE).is_file():
            arguments += batching_flags(inside)
        model = {
            "modelFormat": {"name": "tensorflow"},
            "runtime": "kserve-tensorflow-serving",
            "runtimeVersion": image_tag(self.server_version),
            "storageUri": self.storage_uri,
            "args": arguments,
        }
        resource = {
            "apiVersion": "serving.kserve.io/v1beta1",
            "kind": "InferenceService",
            "metadata": {"name": _Quoted(self.name)},
            "spec": {"predictor": {"model": model}},
        }
        note = f"# {FILL_IN}\n" if self.storage_uri.startswith(UNKNOWN_STORAGE) else ""
        text = yaml.dump(resource, Dumper=_Dumper, sort_keys=False, width=float("inf"))
        (folder / layout.KSERVE_SERVICE).write_text(note + text, encoding="utf-8")
        (folder / layout.KSERVE_CONFIG).write_text(self._model_config(version), encoding="utf-8")

    def _model_config(self, version: int) -> str:
        model = {
            "name": self.name,
            "base_path": layout.KSERVE_BASE,
            "model_platform": "tensorflow",
            "model_version_policy": {"specific": {"versions": [version]}},
        }
        return text_format.MessageToString(ModelServerConfig(model_config_list={"config": [model]}))


def service_name(name: str) -> str:
    """A name that KServe accepts. One that loses more than case and separators gains a digest, to stay distinct."""
    plain = re.sub(r"[_. ]", "-", name.lower())
    if re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", plain) and len(plain) <= _MAX_NAME:
        return plain
    words = "-".join(re.findall(r"[a-z0-9]+", plain))
    stem = words if words[:1].isalpha() else f"model-{words}"
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]
    return f"{stem[: _MAX_NAME - _DIGEST_LENGTH - 1].rstrip('-')}-{digest}"


class _Quoted(str):
    """Always written in quotes: kubectl reads y and n as booleans, which PyYAML does not foresee."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))
