"""The program that runs TensorFlow's converter, which can crash its process.

python converter_process.py FOLDER float32 [float16 | int8]

Once its standard input ends, it reads FOLDER/model and, for int8, FOLDER/rows.pickle.
It writes FOLDER/TYPE.tflite, or FOLDER/refusal.json.
"""

import json
import pickle
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2


def converted(folder: Path, weights: str) -> bytes:
    # The public from_saved_model returns this one, after it has spent as long again on loading the model.
    converter = TFLiteSavedModelConverterV2(str(folder / "model"), {"serve"}, ["serving_default"])
    converter.exclude_conversion_metadata = True  # which would take one more copy of the whole file
    # With the largest float in its place, tf.math.is_inf would never hold. Eight bits have no scale for infinity.
    converter.canonicalizing_inf_as_min_max_float = weights == "int8"
    if weights != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if weights == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if weights == "int8":
        rows = pickle.loads((folder / "rows.pickle").read_bytes())  # written a moment ago, by the parent process
        converter.representative_dataset = (lambda: iter(rows)) if rows else None
    return converter.convert()


def main(folder: Path, types: list[str]) -> None:
    try:
        for weights in types:
            (folder / f"{weights}.tflite").write_bytes(converted(folder, weights))
    except Exception as cause:  # the converter raises many kinds, and the parent reports them all alike
        errors = getattr(cause, "errors", [])
        missing = [
            each for each in errors if each.error_code in (each.ERROR_NEEDS_FLEX_OPS, each.ERROR_NEEDS_CUSTOM_OPS)
        ]
        refusal = {
            "missing_ops": sorted({each.operator.name.removeprefix("tf.") for each in missing}),
            "message": next((each.error_message for each in errors), str(cause)),
        }
        (folder / "refusal.json").write_text(json.dumps(refusal), encoding="utf-8")


if __name__ == "__main__":
    sys.stdin.read()
    main(Path(sys.argv[1]), sys.argv[2:])
