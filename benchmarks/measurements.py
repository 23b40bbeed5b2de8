"""Each function measures one part of docs/reference/performance.md, and yields its lines."""

import math
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import tensorflow as tf
from workbench import (
    TOOL,
    Workbench,
    children_cpu_seconds,
    interleaved,
    loaded,
    peak_mb,
    profile,
    request,
    run,
    seconds,
)

from tfserve_export.artefacts.savedmodel.load import LoadedModel
from tfserve_export.artefacts.savedmodel.warmup import replay_warmup
from tfserve_export.cli.terminal import load_tensorflow
from tfserve_export.config.compose import compose
from tfserve_export.core.layout import folder_size
from tfserve_export.graph.execute import known_shapes
from tfserve_export.sources.load import load

v1 = tf.compat.v1
_MATRIX_SIDE = 2048


def serving(bench: Workbench) -> Iterator[str]:
    matrix = tf.random.normal([_MATRIX_SIDE] * 2)
    for model, batch, rounds in (("inception", 8, 25), ("cifar10", 64, 150), ("dense", None, 1000)):
        theirs, ours = loaded(bench.by_hand(model)), loaded(bench.ours(model))
        if batch:
            rows = request(model, batch)
            before, after, product = interleaved(
                rounds, partial(theirs, rows), partial(ours, rows), lambda: matrix @ matrix
            )
            rate = 2 * _MATRIX_SIDE**3 / product
            limit = batch * _flops(bench, model) / rate
            yield f"{model}, batch {batch}: {before / after:.2f}x ({before * 1e3:.1f} -> {after * 1e3:.1f} ms)"
            yield f"  limit: {before / limit:.2f}x, for the source's arithmetic at {rate / 1e9:.0f} GFLOP/s"
            yield f"  profile: {profile(ours, rows)}"
        row = request(model, 1)
        before, after = interleaved(3 * rounds, partial(theirs, row), partial(ours, row))
        yield f"{model}, batch 1: {after / before:.2f}x the latency ({before * 1e3:.3f} -> {after * 1e3:.3f} ms)"
    yield from _lossy(bench)


def _lossy(bench: Workbench) -> Iterator[str]:
    photo = request("inception", 1, (3000, 4000))
    exact = bench.ours("inception")
    asks = [partial(loaded(folder), photo) for folder in (exact, bench.ours("inception", "optimize=fast_decode"))]
    before, after = interleaved(15, *asks)
    yield (
        "inception, one 12-megapixel JPEG, fast_decode: "
        f"{before / after:.2f}x ({before * 1e3:.0f} -> {after * 1e3:.0f} ms)"
    )
    for choice in ("float16", "int8"):
        yield (
            f"inception, {choice}: "
            f"{folder_size(bench.ours('inception', f'optimize={choice}')) / folder_size(exact):.2f}x the size"
        )


def _flops(bench: Workbench, model: str) -> int:
    config = compose(bench.arguments(model))
    network = load(config.source, config.model, config.input, config.restore).network
    shapes = known_shapes(network)
    return sum(
        2 * math.prod(shapes[f"{node.name}:0"][1:-1]) * network.value(node.input[1]).size
        for node in network.of_type("Conv2D", "MatMul")
    )


def first_request(bench: Workbench) -> Iterator[str]:
    folder = bench.ours("inception")
    for rows, warm in ((1, False), (1, True), (8, True), (3, True)):
        with ProcessPoolExecutor(1, get_context("spawn"), load_tensorflow, max_tasks_per_child=1) as pool:
            ratios = list(
                pool.map(_first_to_steady, *zip(*[(folder, request("inception", rows), warm)] * 3, strict=True))
            )
        yield (
            f"inception, batch {rows}, {'after' if warm else 'without'} warm-up: "
            f"{statistics.median(ratios):.2f}x steady state"
        )


def _first_to_steady(folder: Path, rows: dict[str, np.ndarray], warm: bool) -> float:
    with LoadedModel.load(folder) as model:
        if warm:
            replay_warmup(model)
        first, *later = (seconds(lambda: model.run(rows)) for _ in range(8))
    return first / statistics.median(later)


def commands(bench: Workbench) -> Iterator[str]:
    script, export, usage, typo = interleaved(
        5,
        lambda: run(bench.script("cifar10")),
        lambda: run([*TOOL, *bench.arguments("cifar10")]),
        lambda: run([*TOOL, "--help"]),
        lambda: run([*TOOL, *bench.arguments("cifar10", "output.k=x")], check=False),
    )
    yield f"cifar10_jpeg: {export / script:.2f}x the script ({script:.1f} -> {export:.1f} s)"
    yield f"--help: {usage / script:.2f}x, a wrong value: {typo / script:.2f}x of one script run"


def sweep(bench: Workbench) -> Iterator[str]:
    samples = bench.fresh() / "cat"  # 200 images to score; only the time that it takes matters
    samples.mkdir(parents=True)
    for index, image in enumerate(request("cifar10", 200)["image_bytes"]):
        (samples / f"{index}.jpg").write_bytes(image)
    choices = (
        "restore.ema=require,never",
        "preprocess=cifar10,inception_eval",
        "output.k=1,2",
        f"verify.samples={samples.parent}",
    )
    script, swept = interleaved(
        7,
        lambda: run(bench.script("cifar10")),
        lambda: run([*TOOL, "-m", *bench.arguments("cifar10", *choices)]),
        clock=children_cpu_seconds,
    )
    yield f"a sweep of 8: {swept / (8 * script):.2f}x of 8 script runs ({swept:.1f} CPU seconds against {script:.1f})"


def memory(bench: Workbench) -> Iterator[str]:
    bare, own = peak_mb([sys.executable, "-c", "import tensorflow"]), peak_mb(bench.script("dense"))
    yield f"TensorFlow's own: {own:.0f} MB for the 13-feature script, {bare:.0f} MB for the import alone"
    graphs = (bench.sources["inception"], bench.inception(3.22))
    jobs = [(file, bench.arguments("inception", f"source={file}"), file.stat().st_size) for file in graphs]
    huge = _huge_checkpoint(bench.fresh())
    for source, arguments, size in [
        *jobs,
        (huge, [f"source={huge}", f"export_dir={bench.fresh()}"], folder_size(huge)),
    ]:
        peak, weights = peak_mb([*TOOL, *arguments]), size / 1e6
        kind = "checkpoint" if source.is_dir() else "frozen graph"
        yield (
            f"{weights:.0f} MB {kind}: {peak:.0f} MB, own + {(peak - own) / weights:.1f}x the weights (import + "
            f"{(peak - bare) / weights:.1f}x)"
        )


def _huge_checkpoint(folder: Path, side: int = 10_000, layers: int = 6) -> Path:
    """2.4 GB, which no single protobuf can hold."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, side])
        for _ in range(layers):
            x = tf.tanh(x @ tf.Variable(tf.random.normal([side, side], stddev=side**-0.5)))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model"))
    return folder
