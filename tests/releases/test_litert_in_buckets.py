"""A server that prefers model.tflite loads a folder as soon as that is there, so it travels next to the graph."""

from tfserve_export.artefacts.manifest import read_manifest, write_manifest


def test_rollback_and_prune(base, bucket, cli):
    (base / "1/model.tflite").write_bytes(b"recorded in the manifest, and so never loaded")
    write_manifest(read_manifest(base / "1"), base / "1")
    for file in (each for each in base.rglob("*") if each.is_file()):
        bucket.files.pipe_file(f"{bucket.url}/wine/{file.relative_to(base).as_posix()}", file.read_bytes())

    def written(number):
        return [each.partition(f"wine/{number}/")[2] for each in bucket.server.writes if f"wine/{number}/" in each]

    bucket.server.writes.clear()
    code, out, errors = cli("rollback", f"{bucket.url}/wine", 1)
    assert (code, "--prefer_tflite_model=true" in out) == (0, True), errors
    assert written(4)[-2:] == ["model.tflite", "saved_model.pb"]
    bucket.server.writes.clear()
    assert cli("prune", f"{bucket.url}/wine", "--keep", 1)[0] == 0
    assert written(1)[:2] == ["saved_model.pb", "model.tflite"]
    assert bucket.names("wine/1") == []
