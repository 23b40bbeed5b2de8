import json
import shutil
import uuid
from dataclasses import dataclass

import fsspec
import pytest

import tfserve_export
from support.buckets import BUCKET, BucketServer, gcs_server, minio_server, s3_server


@dataclass
class Bucket:
    server: BucketServer
    files: fsspec.AbstractFileSystem  # a client of the test's own
    url: str  # of a folder that no other test uses

    def names(self, below=""):
        root = self.files._strip_protocol(f"{self.url}/{below}")
        return sorted(path.removeprefix(f"{root}/") for path in self.files.find(root))


@pytest.fixture(scope="session", params=[s3_server, minio_server, gcs_server], ids=["s3", "minio", "gs"])
def bucket_server(request):
    with request.param() as server:
        fsspec.filesystem(server.scheme, **server.client_settings).mkdir(BUCKET)
        yield server


@pytest.fixture
def bucket(bucket_server, monkeypatch):
    """This process and its children reach only the loopback server, through fsspec's own configuration."""
    scheme, settings = bucket_server.scheme, bucket_server.client_settings
    monkeypatch.setitem(fsspec.config.conf, scheme, settings)
    monkeypatch.setenv(f"FSSPEC_{scheme.upper()}", json.dumps(settings))
    monkeypatch.setattr(bucket_server, "writes", [])
    monkeypatch.setattr(bucket_server, "fault", lambda _: None)
    files = fsspec.filesystem(scheme, use_listings_cache=False, **settings)
    return Bucket(bucket_server, files, f"{scheme}://{BUCKET}/{uuid.uuid4().hex}")


@pytest.fixture(scope="session")
def three_versions(tmp_path_factory):
    """Their thresholds differ: 0.1, 0.2 and 0.3."""
    folder = tmp_path_factory.mktemp("three")
    for threshold in (0.1, 0.2, 0.3):
        arguments = f"export_dir={folder}", "name=wine", f"output.threshold={threshold}", "serving.files=true"
        tfserve_export.export("+recipe=dense_binary", *arguments)
    return folder / "wine"


@pytest.fixture
def base(three_versions, tmp_path):
    return shutil.copytree(three_versions, tmp_path / "wine")
