"""Measure a model's latency and throughput by batch size, in this process: no network or JSON is included."""

from dataclasses import asdict

from tfserve_export.cli.options import parser_for, positive
from tfserve_export.cli.terminal import aligned, progress, say, short, show_json
from tfserve_export.core import layout
from tfserve_export.core.paths import local_path
from tfserve_export.core.tensors import DEFAULT_SIGNATURE


def main(arguments: list[str]) -> int:
    parser = parser_for("bench", __doc__)
    parser.add_argument("model", help="a version, or a folder of versions")
    parser.add_argument(
        "--batch-sizes",
        type=lambda text: [positive(each) for each in text.split(",")],
        default="1,8,32",
        metavar="1,8,32",
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="for each batch size (default: %(default)s)")
    parser.add_argument(
        "--samples", metavar="PATH", help="real inputs, as predict takes them; decoding depends on their size"
    )
    parser.add_argument("--signature", default=DEFAULT_SIGNATURE)
    options = parser.parse_args(arguments)
    folder = layout.version_folder(local_path(options.model))
    file = layout.served_file(folder)
    with progress() as show_stage:
        from tfserve_export.artefacts.bench import bench

        samples = options.samples and local_path(options.samples)
        timings = bench(
            folder,
            key=options.signature,
            batch_sizes=options.batch_sizes,
            seconds=options.seconds,
            samples=samples,
            progress=show_stage,
        )
    if options.json:
        show_json([asdict(timing) | {"file": file} for timing in timings])
        return 0
    header = "batch", "p50 ms", "p90 ms", "p99 ms", "rows/s", "runs"
    rows = []
    for timing in timings:
        latencies = (f"{ms:.2f}" for ms in (timing.p50_ms, timing.p90_ms, timing.p99_ms))
        rows.append((timing.batch_size, *latencies, f"{timing.rows_per_second:,.0f}", timing.runs))
    say("\n".join(aligned([header, *rows])))
    say(f"Timed {short(folder / file)}.")
    return 0
