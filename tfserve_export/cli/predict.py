"""Run image files or folders, tables, arrays, JSON Lines or a request body through a model, here or on a server."""

import argparse
import csv
import json
import sys
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tfserve_export.artefacts.manifest import read_manifest
from tfserve_export.artefacts.savedmodel.sample import judge_reply, read_sample_request
from tfserve_export.cli.options import parser_for, positive
from tfserve_export.cli.terminal import console, load_tensorflow, printable, say, short, show_findings, show_json
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.core.findings import error
from tfserve_export.core.paths import local_path
from tfserve_export.core.phrases import counted, listing
from tfserve_export.core.scores import Answer
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.data.codec import RequestError
from tfserve_export.data.predict_json import read_predict, write_predict
from tfserve_export.data.records import RecordReader
from tfserve_export.data.skipped import Skipped, skipped_text
from tfserve_export.predict.by_class import ByClass
from tfserve_export.predict.chunks import Chunk
from tfserve_export.predict.read import ChunkReader, usual_batch_size
from tfserve_export.predict.write import json_columns, require_writable, write_file

if TYPE_CHECKING:
    from tfserve_export.core.runner import SignatureRunner

_SECONDS_BETWEEN_LOG_LINES = 10


def main(arguments: list[str]) -> int:
    options = _parsed(arguments)
    path, inputs = local_path(options.model).resolve(), [short(local_path(each)) for each in options.inputs]
    missing = [each for each in inputs if not each.exists()]
    if missing:
        raise InputError(f"{listing(missing)} does not exist.")
    output = options.output and short(local_path(options.output))
    if output:
        require_writable(output, inputs)
    load_tensorflow()
    if options.replay:
        return _replay(_predictor(path, options), layout.version_folder(path), as_json=options.json)

    from tfserve_export.artefacts.manifest import stored_description
    from tfserve_export.artefacts.savedmodel.read import chosen
    from tfserve_export.artefacts.served import served_signatures
    from tfserve_export.predict.answer import Answerer
    from tfserve_export.predict.on_ray import answers_from_ray

    # Settled once, since a version may be published meanwhile. A server does not say what its ports mean.
    folder = layout.version_folder(path) if path.exists() or not options.url else None
    description = stored_description(folder) if folder else None
    if options.ray and folder:
        signature = chosen(served_signatures(folder), options.signature)
    else:
        predictor = _predictor(folder if folder and not options.url else path, options)
        signature = predictor.signature
    batch_size = options.batch_size or (usual_batch_size(signature) if output and not options.url else 32)
    defaults = description.request.defaults if description else {}
    export = read_manifest(folder) if folder else None
    features = export.feature_names(options.signature) if export else {}
    records = RecordReader(signature.inputs, signature.keys, defaults=defaults, features=features, kept=options.keep)
    by_class = ByClass.of(description, signature.outputs) if options.by_class else None
    reader = ChunkReader.of(signature, records, batch_size, at_once=not output)
    if options.ray and folder:
        answers = answers_from_ray(reader, inputs, folder, options.signature, batch_size)
    else:
        answers = Answerer(predictor, batch_size, description).answers(reader.read(inputs))

    tally = _Tally()
    with closing(answers), closing(tally.watching(answers, inputs, logs=bool(output))) as chunks:
        if output and by_class:
            write_file(output, signature.outputs | by_class.columns, map(by_class.added_to, chunks), options.keep)
        elif output:
            write_file(output, signature.outputs, chunks, options.keep)
        else:
            answer = description.answer if description else None
            _show(chunks, list(signature.outputs), answer, as_json=options.json)
    if output and options.json:
        show_json({"output": output, "rows": tally.rows, "failed": tally.failed, "skipped": tally.skipped.total()})
    elif output:
        say(f"Wrote {counted(tally.rows, 'row')} to {output}.")
    if tally.skipped:
        say(f"Skipped {skipped_text(tally.skipped)}.", stderr=True)
    if tally.failed:
        why = (
            f"The error column says why. The first is {tally.first_failure}" if output else "Each one's line says why."
        )
        raise InputError(f"{tally.failed} of {counted(tally.rows, 'row')} failed. {why}")
    return 0


def _parsed(arguments: list[str]) -> argparse.Namespace:
    parser = parser_for("predict", __doc__)
    parser.add_argument("model", help="a version, or a folder of versions; with --url and inputs, a name will do")
    parser.add_argument("inputs", nargs="*", metavar="input", help="files, or folders of them")
    parser.add_argument("--output", metavar="FILE", help="write a .csv, .jsonl or .parquet file instead of printing")
    parser.add_argument(
        "--keep",
        action="extend",
        type=_names,
        default=[],
        metavar="A,B",
        help="with --output: copy these input columns",
    )
    parser.add_argument("--by-class", action="store_true", help="with --output: add a column of scores for each class")
    parser.add_argument("--ray", action="store_true", help="run on Ray Data: at RAY_ADDRESS, or else on this machine")
    parser.add_argument("--url", help="ask a running server: http://HOST:8501 or grpc://HOST:8500")
    parser.add_argument("--replay", action="store_true", help="send the version's sample request, and check the reply")
    parser.add_argument("--signature", default=DEFAULT_SIGNATURE, help="default: %(default)s")
    parser.add_argument(
        "--batch-size", type=positive, help="rows in a request (default: 32, or up to 1024 for tables with --output)"
    )
    options = parser.parse_intermixed_args(arguments)
    if bool(options.inputs) == options.replay:
        raise InputError("Name the files to predict on, or pass --replay.")
    if options.replay and options.output is not None:
        raise InputError("--replay writes no file. Leave out --output.")
    if (options.keep or options.by_class) and not options.output:
        raise InputError("--keep and --by-class shape a file. Name it, as in --output scores.csv.")
    options.keep = list(dict.fromkeys(options.keep))
    if options.ray and options.url:
        raise InputError("--ray loads the model in Ray's workers, and --url asks a server. Pass one of them.")
    if options.ray and not options.output:
        raise InputError("--ray writes a file. Name it, as in --output scores.parquet.")
    return options


def _names(text: str) -> list[str]:
    """As a line of CSV, so that a name with a comma can be quoted."""
    return [name.strip() for name in next(csv.reader([text])) if name.strip()]


def _predictor(path: Path, options: argparse.Namespace) -> "SignatureRunner":
    from tfserve_export.serving.predictors import Local, connect

    if not options.url:
        return Local(path, options.signature)
    if path.exists():
        return connect(options.url, layout.model_name(path), layout.version_number(path.name), options.signature)
    return connect(options.url, options.model, None, options.signature)


def _replay(predictor: "SignatureRunner", folder: Path, *, as_json: bool) -> int:
    request = read_sample_request(folder)
    try:
        outputs = predictor(read_predict(request, predictor.signature.inputs).feeds)
        verdict = judge_reply(folder, write_predict(outputs, by_row=True)["predictions"])
    except RequestError as cause:
        verdict = error("replay.refused", f"The sample request is refused: {cause}", "Is this version being served?")
    if as_json:
        show_json(asdict(verdict))
    else:
        show_findings([verdict])
    return int(verdict.level == "error")


@dataclass
class _Tally:
    rows: int = 0
    failed: int = 0
    first_failure: str = ""
    skipped: Skipped = field(default_factory=Skipped)

    def watching(self, chunks: Iterable[Chunk], inputs: list[Path], *, logs: bool) -> Generator[Chunk]:
        """Inputs are streamed, so the bar counts but has no end. Away from a terminal, it `logs` a line at times."""
        errors, logged, warned = console(stderr=True), monotonic(), False
        columns = BarColumn(), TextColumn("{task.completed:,} rows"), TimeElapsedColumn()
        with Progress(
            *columns,
            console=errors,
            transient=True,
            disable=not errors.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
        ) as bar:
            task = bar.add_task("", total=None)
            for chunk in chunks:
                self.skipped += chunk.skipped
                if not len(chunk):
                    continue
                if chunk.warning and not warned:
                    show_findings([chunk.warning], stderr=True)
                    warned = True
                if chunk.errors and not self.failed:
                    self.first_failure = f"{chunk.place(min(chunk.errors))}: {chunk.errors[min(chunk.errors)]}"
                self.rows, self.failed = self.rows + len(chunk), self.failed + len(chunk.errors)
                yield chunk
                bar.update(task, completed=self.rows)
                if logs and not errors.is_terminal and monotonic() - logged >= _SECONDS_BETWEEN_LOG_LINES:
                    say(f"{self.rows:,} rows so far, {self.failed:,} failed ...", stderr=True)
                    logged = monotonic()
        if not self.rows:
            besides = f" Skipped {skipped_text(self.skipped)}." if self.skipped else ""
            raise InputError(f"{listing(inputs)} holds no examples.{besides}")


def _show(chunks: Iterable[Chunk], aliases: list[str], answer: Answer | None, *, as_json: bool) -> None:
    table = _Table(["input", *aliases])
    for chunk in chunks:
        results: list[dict[str, Any]] = [
            {"input": chunk.place(row), "error": chunk.errors[row]}
            if row in chunk.errors
            else {"input": chunk.place(row), "outputs": dict(zip(aliases, values, strict=True))}
            for row, values in enumerate(zip(*json_columns(chunk, aliases), strict=True))
        ]
        if answer and not as_json:
            for each in results:
                _drop_empty_places(each.get("outputs", {}), answer)
        print("\n".join(map(json.dumps, results) if as_json else map(printable, table.lines(results))), flush=True)


def _drop_empty_places(outputs: dict[str, Any], answer: Answer) -> None:
    """Boxes and entities are padded to one length, which would read as a hundred findings."""
    count = outputs.get(answer.beside.get("count", ""))
    if isinstance(count, int):
        for alias in (answer.output, *answer.beside.values()):
            if isinstance(outputs.get(alias), list):
                outputs[alias] = outputs[alias][:count]


class _Table:
    """Columns only ever widen, as earlier rows are gone by the time that later ones are known."""

    def __init__(self, header: list[str]) -> None:
        self._header = header
        self._widths: list[int] = []

    def lines(self, results: list[dict[str, Any]]) -> list[str]:
        header = [] if self._widths else [self._header]
        rows = header + [[each["input"], *map(_cell, each.get("outputs", {}).values())] for each in results]
        for row in rows:
            self._widths = [max(pair) for pair in zip_longest(self._widths, map(len, row), fillvalue=0)]
        errors = [None] * len(header) + [each.get("error") for each in results]
        return [self._line(row, error) for row, error in zip(rows, errors, strict=True)]

    def _line(self, row: list[str], problem: str | None) -> str:
        """A failed row's message begins under the first output, and widens no column."""
        cells = [*map(str.ljust, row, self._widths), *([] if problem is None else [f"ERROR: {problem}"])]
        return "  ".join(cells).rstrip()


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return listing((f"[{_cell(each)}]" if isinstance(each, list) else _cell(each) for each in value), 5)
    return f"{value:.4g}" if isinstance(value, float) else str(value)[:80].replace("\n", " ")
