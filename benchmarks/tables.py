"""A table served by an export, against scikit-learn followed by Keras's own export: python benchmarks/tables.py"""

import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import keras
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from workbench import input_names, interleaved, loaded

import tfserve_export

BATCH, ROUNDS = 32, 100
SIZES = [(20, 20), (200, 20), (20, 200)]  # columns, half of them text; and the categories of each of those


def customers(columns: int, categories: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), max(categories, BATCH)
    names = np.resize([f"kind {number}" for number in range(categories)], rows)
    numbers = {f"number_{place}": rng.normal(50, 9, rows) for place in range(columns // 2)}
    return pd.DataFrame(numbers | {f"text_{place}": rng.permutation(names) for place in range(columns // 2)})


def measure(folder: Path, columns: int, categories: int) -> str:
    table = customers(columns, categories)
    transform = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(table.filter(like="number"))),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(table.filter(like="text"))),
    )
    width = transform.fit_transform(table).shape[1]
    model = keras.Sequential([keras.Input((width,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    model.save(folder / "model.keras")
    model.export(folder / "plain", verbose=False)
    joblib.dump(transform, folder / "transform.joblib")

    start = time.perf_counter()
    keys = {"source": "model.keras", "input.transform": "transform.joblib", "export_dir": "exports"}
    export = tfserve_export.export("input=dense", *(f"{key}={folder / name}" for key, name in keys.items()))
    exporting = time.perf_counter() - start

    batch, ask_plain = table[:BATCH], loaded(folder / "plain")
    (alias,) = input_names(folder / "plain")
    ours, theirs = interleaved(
        ROUNDS,
        partial(loaded(export.path), {name: batch[name].to_numpy() for name in batch}),
        lambda: ask_plain({alias: transform.transform(batch)}),
    )
    return (
        f"| {columns} | {categories} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {theirs / ours:.1f}x "
        f"| {exporting:.1f} s |"
    )


def main() -> None:
    print("| Columns | Categories of each | Export | scikit-learn and Keras | Faster by | Time to export |")
    for columns, categories in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), columns, categories), flush=True)


if __name__ == "__main__":
    main()
