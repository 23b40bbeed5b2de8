"""Keep versions of one model loaded as TensorFlow Serving does: the highest, or those that models.config asks for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig

from tfserve_export.artefacts.base import LoadedArtefact
from tfserve_export.artefacts.savedmodel.warmup import replay_warmup
from tfserve_export.artefacts.served import load_as_served
from tfserve_export.config.schema import ServingSection
from tfserve_export.core import layout
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.data.codec import RequestError
from tfserve_export.releases import store_at
from tfserve_export.releases.labels import ModelConfigFile, chosen_by
from tfserve_export.serving.batched_model import BatchedModel
from tfserve_export.serving.loading import USUAL_LOADING, Loading, why_incomplete

POLL_SECONDS = 1.0
_NO_BATCHING = ServingSection()


@dataclass(frozen=True)
class Served:
    version: int
    model: LoadedArtefact


@dataclass
class _Load:
    """The attempts to load one version. It gets no more unless it drops out of the server's choice and comes back."""

    number: int
    folder: Path
    tried: threading.Event = field(default_factory=threading.Event)
    called_off: threading.Event = field(default_factory=threading.Event)
    ended: Future[None] = field(default_factory=Future)


class Repository:
    """A new version is loaded and warmed up beside the old one, which lives on until its last request is answered."""

    def __init__(
        self,
        base: Path,
        log: Callable[[str], None],
        loading: Loading = USUAL_LOADING,
        serving: ServingSection = _NO_BATCHING,
    ) -> None:
        self.name, self._base, self._log = base.name, base, log
        self._loading, self._serving = loading, serving
        self._served: dict[int, Served] = {}  # replaced, never changed, since requests read it
        self._config = ModelConfig()
        self._follows_config = (base / layout.MODEL_CONFIG).exists()  # the server's flags are set at its start
        self._last_refusal: str | None = None
        self._states: dict[int, dict[str, Any]] = {}
        self._loads: dict[int, _Load] = {}
        self._loaders = ThreadPoolExecutor(max(loading.threads, 1))
        self._changing = threading.Lock()
        self._stop = threading.Event()
        self._poller = threading.Thread(target=self._poll, daemon=True)

    def __enter__(self) -> Self:
        """Returns once every version has loaded or used up its retries, which is when the server opens its ports."""
        try:
            self._load_first_versions()
        except BaseException:
            self._stop_loading()
            raise
        self._poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._poller.join()
        self._stop_loading()

    def get(self, name: str, version: int | None = None, label: str | None = None) -> Served:
        if label:
            labels = self._config.version_labels
            if name != self.name or label not in labels:
                raise RequestError(f"Unrecognized servable version label: {label}")
            version = labels[label]
        served = self._served if name == self.name else {}
        found = served.get(max(served, default=0) if version is None else version)
        if found:
            return found
        wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise RequestError(f"Servable not found for request: {wanted}", "NOT_FOUND")

    def status(self, name: str, version: int | None = None) -> GetModelStatusResponse:
        states = dict(self._states) if name == self.name else {}
        if version is not None and version not in states:
            raise RequestError(f"Could not find version {version} of model {name}", "NOT_FOUND")
        if not states:
            raise RequestError(f"Could not find any versions of model {name}", "NOT_FOUND")
        numbers = sorted(states, reverse=True) if version is None else [version]
        return GetModelStatusResponse(
            model_version_status=[{"version": number, **states[number]} for number in numbers]
        )

    def metadata(self, served: Served) -> GetModelMetadataResponse:
        reply = GetModelMetadataResponse(model_spec={"name": self.name, "version": {"value": served.version}})
        reply.metadata["signature_def"].Pack(SignatureDefMap(signature_def=served.model.signature_defs))
        return reply

    def refresh(self) -> None:
        """Catch up with the folder now, and not in the next polls. Each new version gets one attempt first."""
        for load in self._look():
            load.tried.wait()
        self._look()  # a label can move, and an old version can go, only after that

    def _load_first_versions(self) -> None:
        refusal = self._reload_config()
        if refusal:
            raise InputError(refusal)
        loads = self._look()
        for load in loads:
            load.ended.result()
        if not loads:
            self._log(f"No versions in {self._base} yet; waiting for one.")
        elif not self._served:
            number = max(load.number for load in loads)
            raise InputError(f"Version {number} does not load. {self._states[number]['status']['error_message']}")

    def _stop_loading(self) -> None:
        for load in self._loads.values():
            load.called_off.set()
        self._loaders.shutdown(cancel_futures=True)

    def _poll(self) -> None:
        while not self._stop.wait(POLL_SECONDS):
            try:
                self._look()
            except OSError as cause:
                self._log(f"Cannot read {self._base}: {cause}")

    def _look(self) -> list[_Load]:
        """Move the labels, start to load what is new, and unload what is left over."""
        with self._changing:
            refusal = self._reload_config()
            if refusal and refusal != self._last_refusal:
                self._log(refusal)
            self._last_refusal = refusal
            versions = layout.versions(self._base)
            wanted = chosen_by(self._config, versions)
            self._drop_all_but(wanted)
            for number in sorted(set(wanted) - self._loads.keys(), reverse=True):
                load = self._loads[number] = _Load(number, versions[number])
                self._set_state(number, "LOADING")
                load.ended = self._loaders.submit(self._load, load)
            return list(self._loads.values())

    def _drop_all_but(self, wanted: list[int]) -> None:
        kept = set(wanted)
        if wanted and self._served and not kept & self._served.keys():
            kept.add(max(self._served))  # until one that is wanted has loaded
        for number in self._loads.keys() - kept:
            if not self._loading.threads and not self._loads[number].ended.done():
                continue  # the one thread that could call this load off is busy with it
            self._loads.pop(number).called_off.set()
            if self._states[number]["state"] != "END":
                self._set_state(number, "END")
        self._served = {number: each for number, each in self._served.items() if number in self._loads}

    def _load(self, load: _Load) -> None:
        for retries_left in range(self._loading.retries, -1, -1):
            try:
                self._finish(load, self._warmed_up(load.folder))
                return
            except (ExportError, RequestError, OSError) as cause:
                if not retries_left:
                    self._give_up(load, cause)
                    return
                if not load.tried.is_set():
                    seconds = retries_left * self._loading.retry_seconds
                    self._log(f"Version {load.number} does not load, and is retried for {seconds:g} s. {cause}")
            finally:
                load.tried.set()
            if load.called_off.wait(self._loading.retry_seconds):
                return

    def _warmed_up(self, folder: Path) -> LoadedArtefact:
        problem = why_incomplete(folder)
        if problem:
            raise RequestError(problem, "NOT_FOUND")
        model = load_as_served(folder)
        if self._serving.batching:
            model = BatchedModel(model, self._serving, self._stop)
        replay_warmup(model)
        return model

    def _finish(self, load: _Load, model: LoadedArtefact) -> None:
        with self._changing:
            if not load.called_off.is_set():
                self._served = self._served | {load.number: Served(load.number, model)}
                self._set_state(load.number, "AVAILABLE")
                file = f" from {layout.LITERT}" if (load.folder / layout.LITERT).is_file() else ""
                self._log(f"Serving version {load.number} of {self.name}{file}.")

    def _give_up(self, load: _Load, cause: Exception) -> None:
        code = cause.code if isinstance(cause, RequestError) else "UNKNOWN"
        with self._changing:
            if not load.called_off.is_set():
                self._set_state(load.number, "END", error_code=code, error_message=str(cause))
                self._log(f"Gave up on {load.folder}. Once it is mended, publish it under a new number.")

    def _reload_config(self) -> str | None:
        """Returns why the file is not followed. Until it is mended, the last good one holds."""
        try:
            file = ModelConfigFile.read(store_at(self._base))
        except InputError as cause:
            return str(cause)
        if not file.exists:
            return None
        if not self._follows_config:
            return f"{file.file} was not there when the server started, so it is not read. Restart to use its labels."
        if not file.model.base_path.startswith("/") and "://" not in file.model.base_path:
            return f"{file.file} is refused, as its base_path {file.model.base_path} is not absolute."
        for label, number in file.model.version_labels.items():
            if self._config.version_labels.get(label, number) != number and number not in self._served:
                return f"The label {label} cannot move to version {number}, which is not available for inference."
        self._config = file.model
        return None

    def _set_state(self, number: int, state: str, **status: str) -> None:
        self._states[number] = {"state": state, "status": status}
