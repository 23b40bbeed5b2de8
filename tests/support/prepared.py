"""Versions that only look like models, for tests of the stores that need no TensorFlow."""

from dataclasses import fields, replace

from tfserve_export import Export
from tfserve_export.artefacts.manifest import write_manifest

FILES = "saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001", "assets/words.txt"
_REPORT = replace(
    Export(**{field.name: {} for field in fields(Export)}),
    name="prepared",
    tools={"tfserve-export": "0.2.0"},
    created="2026-01-01T00:00:00+00:00",
    source={"sample": False, "path": "prepared", "format": "SavedModel", "step": None},
    checks=[],
)


def publish_prepared(store, text="weights"):
    """Each file of the version holds `text`. Returns its number."""
    with store.staging() as staged:
        for name in FILES:
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)
        return store.publish(staged, None, lambda number: write_manifest(replace(_REPORT, version=number), staged))
