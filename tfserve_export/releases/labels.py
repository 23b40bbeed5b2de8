"""Version labels, kept in a model config file that TensorFlow Serving polls."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import Place, decoded_text
from tfserve_export.core.phrases import listing

if TYPE_CHECKING:
    from tfserve_export.releases.store import VersionStore

_LABEL = re.compile(r"[^/:]+")  # what the server's REST routes match
_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9.]*://.+")


@dataclass(frozen=True)
class ModelConfigFile:
    """Settings that a user has added to the file are kept, but not comments."""

    store: "VersionStore"
    whole: ModelServerConfig
    exists: bool

    @classmethod
    def read(cls, store: "VersionStore") -> "ModelConfigFile":
        file = store.place / layout.MODEL_CONFIG
        content = store.read(file)
        if content is None:
            model = {"name": store.place.name, "base_path": _server_path(store.place), "model_platform": "tensorflow"}
            return cls(store, ModelServerConfig(model_config_list={"config": [model]}), exists=False)
        try:
            whole = text_format.Parse(decoded_text(content, file), ModelServerConfig())
        except text_format.ParseError as cause:
            raise InputError(f"{file} is not a model config ({cause}). Correct it, or delete it.") from cause
        names = [each.name for each in whole.model_config_list.config]
        if store.place.name not in names:
            raise InputError(
                f"{file} lists {listing(names) or 'no model'}, but not {store.place.name}. Correct it, or delete it."
            )
        return cls(store, whole, exists=True)

    @property
    def file(self) -> Place:
        return self.store.place / layout.MODEL_CONFIG

    @property
    def model(self) -> ModelConfig:
        return next(each for each in self.whole.model_config_list.config if each.name == self.store.place.name)

    @property
    def labels(self) -> dict[str, int]:
        return dict(sorted(self.model.version_labels.items()))

    def labels_of(self, number: int) -> list[str]:
        return [label for label, version in self.labels.items() if version == number]

    def assign(self, label: str, number: int) -> None:
        """The server refuses a whole file that moves a label to a version which it has not loaded already.

        So the policy is to load all versions: any label can then move at any time, and a new export needs no edit.
        """
        if not _LABEL.fullmatch(label) or not label.isprintable():
            raise InputError(
                f"--label: a label is printable text without / or :, as it goes into a URL; found {label!r}."
            )
        if not self.exists:
            self.model.model_version_policy.all.SetInParent()
        if not self.model.model_version_policy.HasField("all") and number not in self.served(self.store.folders()):
            raise InputError(
                f"The model_version_policy in {self.file} does not load version {number}, so a server would refuse "
                "the label. Add the version there and wait until it has loaded, or set the policy to `all {}`."
            )
        self.model.version_labels[label] = number

    def served(self, versions: Iterable[int]) -> list[int]:
        return chosen_by(self.model, versions)

    def require_room_for(self, number: int) -> None:
        """Refuse a new version that would push a labelled one out of a `latest` policy, which is also the default."""
        if not self.labels:
            return
        folders = self.store.folders()
        unloaded = set(self.served(folders)) - set(self.served({*folders, number}))
        if lost := [f"{label} (version {version})" for label, version in self.labels.items() if version in unloaded]:
            raise InputError(
                f"The model_version_policy in {self.file} loads only the latest versions, so version {number} would "
                f"make a server unload {listing(lost)}. Nothing was published. Set the policy to `all {{}}`, or raise "
                "its num_versions."
            )

    def hides(self, number: int) -> bool:
        """Whether a `specific` policy keeps a server from loading that version."""
        policy = self.model.model_version_policy
        return policy.HasField("specific") and number not in policy.specific.versions

    def write(self) -> None:
        base_path = self.model.base_path
        if not (base_path.startswith("/") or Path(base_path).is_absolute() or _URI.fullmatch(base_path)):
            raise InputError(
                f"--base-path: a server drops the whole of {self.file} unless its base_path is an absolute path or a "
                f"URL; found {base_path!r}. Pass one such as --base-path /models/{self.model.name}."
            )
        self.store.write(self.file, text_format.MessageToString(self.whole).encode())


def chosen_by(model: ModelConfig, versions: Iterable[int]) -> list[int]:
    """The versions that a server loads under the model's policy, in ascending order."""
    policy, numbers = model.model_version_policy, sorted(versions)
    match policy.WhichOneof("policy_choice"):
        case "all":
            return numbers
        case "specific":
            return [number for number in numbers if number in policy.specific.versions]
    return numbers[-max(policy.latest.num_versions, 1) :]


def _server_path(place: Place) -> str:
    """The stock server does not read S3, so there it serves a copy."""
    return str(place) if isinstance(place, Path) or place.scheme == "gs" else layout.CONTAINER_BASE
