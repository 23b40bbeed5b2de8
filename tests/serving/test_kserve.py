"""target=kserve, against the schema in KServe's own package. Nothing here reaches a cluster."""

import importlib
import os
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from support import FIXTURES
from tfserve_export import InputError
from tfserve_export.config.schema import TargetSection
from tfserve_export.core.paths import Url
from tfserve_export.deploy.kserve import InferenceService, service_name

PACKAGE = os.environ.get("KSERVE_PACKAGE")
SERVICE = "assets.extra/inference_service.yaml"
KSERVE_NAME = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")  # IsvcNameFmt, in KServe's inference_service_validation.go


def written(base, **target):
    Path("version/assets.extra").mkdir(parents=True, exist_ok=True)
    InferenceService.of(base, TargetSection(platform="kserve", **target)).write(Path("version"), 7)
    return yaml.safe_load(Path("version", SERVICE).read_text())


def model_of(resource):
    return resource["spec"]["predictor"]["model"]


def as_the_pod_sees_it(base, version):
    """The model that the server is told to load, once `base` is mounted at /mnt/models."""
    arguments = model_of(yaml.safe_load(Path(base, str(version), SERVICE).read_text()))["args"]
    files = dict(each.split("=/mnt/models/") for each in arguments if "=/mnt/models/" in each)
    assert all(Path(base, each).is_file() for each in files.values())
    config = text_format.Parse(Path(base, files["--model_config_file"]).read_text(), ModelServerConfig())
    (model,) = config.model_config_list.config
    return model.name, model.base_path, list(model.model_version_policy.specific.versions), sorted(files.values())


@pytest.fixture
def models(monkeypatch):
    """KServe's generated models alone. The package's own __init__ would import its client and its server."""
    if not PACKAGE:
        pytest.skip("KSERVE_PACKAGE does not name a folder with the kserve package; .ci/run sets it")
    package = ModuleType("kserve")
    package.__path__ = [str(Path(PACKAGE, "kserve"))]
    monkeypatch.setitem(sys.modules, "kserve", package)
    return importlib.import_module("kserve.models")


def as_model(models, value, kind):
    """Build KServe's model of that type, which checks its required fields. An unknown field is a KeyError."""
    if kind.startswith("list["):
        assert isinstance(value, list)
        return [as_model(models, each, kind[5:-1]) for each in value]
    if kind == "V1ObjectMeta":  # Kubernetes's own
        assert list(value) == ["name"]
        return value
    if kind == "str":
        assert isinstance(value, str)
        return value
    model = getattr(models, kind)
    names = {key: name for name, key in model.attribute_map.items()}
    return model(**{names[key]: as_model(models, each, model.openapi_types[names[key]]) for key, each in value.items()})


def test_it_fits_the_schema_of_kserve(models):
    resource = written(Url("gs", "bucket/models/wine"))
    service = as_model(models, resource, "V1beta1InferenceService")
    assert (service.api_version, service.kind) == ("serving.kserve.io/v1beta1", "InferenceService")
    model = service.spec.predictor.model
    assert (model.model_format.name, model.runtime_version) == ("tensorflow", "2.21.0")
    assert model.storage_uri == "gs://bucket/models/wine/"

    model_of(resource)["storageURI"] = model_of(resource).pop("storageUri")
    with pytest.raises(KeyError, match="storageURI"):
        as_model(models, resource, "V1beta1InferenceService")


@pytest.mark.slow
def test_each_version_and_each_rollback_serves_itself(cli):
    arguments = "+recipe=dense_binary", "target=kserve", "serving.files=true", "serving.batching=true"
    status, out, _ = cli(*arguments)
    assert (status, f"kubectl apply -f exports/dense_binary/1/{SERVICE}" in out) == (0, True)
    assert "pvc://CLAIM/PATH" in out
    assert cli(*arguments)[0] == cli("rollback", "exports/dense_binary")[0] == 0
    for version in (1, 2, 3):
        files = [f"{version}/assets.extra/kserve_models.config", f"{version}/batching_params.pbtxt"]
        assert as_the_pod_sees_it("exports/dense_binary", version) == ("dense-binary", "/mnt/models", [version], files)


def test_it_has_the_flags_and_the_release_that_the_version_needs():
    Path("version").mkdir()
    Path("version/saved_model.pb").write_bytes((FIXTURES / "jax/free_batch/saved_model.pb").read_bytes())
    model = model_of(written(Path("/exports/net"), storage_uri="pvc://claim/exports/", version="2.19"))
    assert "--xla_cpu_compilation_enabled=true" in model["args"]
    assert model["storageUri"] == "pvc://claim/exports/net/"
    assert model["runtimeVersion"] == "2.19.1"


NAMES = ["Wine_v2.1", "2024", "模型", "模形", "-a-", "a" * 80, "a" * 81, 'x: "y" #z', "{{.Name}}", "null", "y", "&a *b"]


def test_any_name_gives_one_that_kubernetes_accepts_and_stays_text():
    assert service_name("Wine_v2.1") == "wine-v2-1"
    assert len(set(map(service_name, NAMES))) == len(NAMES)
    for name in NAMES:
        resource = written(Url("gs", f"bucket/{name}"))
        given = resource["metadata"]["name"]
        assert KSERVE_NAME.fullmatch(given)
        assert len(f"{given}-predictor-00001-deployment") <= 63
        assert f'name: "{given}"' in Path("version", SERVICE).read_text()
        assert model_of(resource)["storageUri"] == f"gs://bucket/{name}/"


@pytest.mark.parametrize("base", [Url("s3", "bucket/a#b"), Url("s3", "bucket/a?b"), Url("gs", "bucket/$(HOME)")])
def test_an_address_that_kserve_would_misread_is_refused(base):
    with pytest.raises(InputError, match="KServe would misread"):
        written(base)


@pytest.mark.parametrize("arguments", [("target=kserve", "target.storage_uri=/data"), ("target.storage_uri=pvc://a",)])
def test_a_wrong_storage_uri_is_refused(export, arguments):
    with pytest.raises(InputError, match="storage_uri"):
        export("+recipe=dense_binary", *arguments)
