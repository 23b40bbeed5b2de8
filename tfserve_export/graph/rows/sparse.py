"""How marks pass through sparse and ragged tensors, which list the entries of all rows one after another."""

import numpy as np

from tfserve_export.graph.nodes import op_def, output_arguments
from tfserve_export.graph.rows.marks import WHOLE_BATCH, Marked, compact, joined_along, to_rank
from tfserve_export.graph.rows.step import OpRun, Rule

_DENSE_SHAPE = np.array(WHOLE_BATCH, np.int32)  # the number of rows, and the length of the longest
# The results, by their names in the op's definition, that list entries.
_LISTS = {"index", "indices", "values", "sparse_indices", "sparse_values", "output_indices", "output_values"}
_LISTS |= {"reverse_index_map", "y", "idx", "outputs", "output_dense_values"}


def lists_entries(step: OpRun) -> list[bool]:
    """For each result of an op that has a rule here, whether its length depends on data."""
    return [name in _LISTS for name in _result_names(step)]


def _result_names(step: OpRun) -> list[str]:
    definition = op_def(step.node.op)
    assert definition
    return [name for name, _ in output_arguments(step.node, definition)]


def _by_entry(marked: Marked) -> np.ndarray:
    """One mark for each item along the first axis."""
    marks = joined_along(marked.marks, range(1, marked.marks.ndim), keepdims=False)
    return np.broadcast_to(marks, marked.value.shape[:1])


def _by_segment(marks: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    joined = np.zeros(count, np.int32)
    np.bitwise_or.at(joined, segments[segments >= 0], marks[segments >= 0])
    return joined


def _entries_of_rows(step: OpRun, by_row: np.ndarray) -> list[np.ndarray]:
    """For an op that makes sparse tensors whose first index is the row, and dense ones with an item for each row."""
    names = _result_names(step)
    indices = [result for name, result in zip(names, step.results, strict=True) if name.endswith("indices")]
    marks = []
    for place, (name, result) in enumerate(zip(names, step.results, strict=True)):
        if name in _LISTS:
            own = indices[names[:place].count(name)]
            marks.append(to_rank(by_row[own[:, 0]], result.ndim))
        else:
            marks.append(_DENSE_SHAPE if "shape" in name else to_rank(by_row, result.ndim))
    return marks


def _parse(step: OpRun) -> list[np.ndarray] | None:
    is_padded = any(size.size < 0 for shape in step.attr("dense_shapes").list.shape for size in shape.dim)
    if is_padded or step.attr("ragged_value_types").list.type or step.inputs[0].value.ndim != 1:
        return None
    return _entries_of_rows(step, _by_entry(step.inputs[0]) | step.marks_of_settings([0]))


def _fill_empty_rows(step: OpRun) -> list[np.ndarray]:
    indices, values, shape, default = step.inputs
    by_row = _by_segment(_by_entry(indices) | _by_entry(values), indices.value[:, 0], shape.value[0])
    by_entry = by_row[step.results[0][:, 0]] | default.all_marks
    return [to_rank(by_entry, 2), by_entry, by_row, _by_entry(indices)]


def _cross(step: OpRun) -> list[np.ndarray]:
    count, rows = step.attr("N").i, step.results[2][0]
    by_row = np.zeros(rows, np.int32)
    for indices, values in zip(step.inputs[:count], step.inputs[count : 2 * count], strict=True):
        by_row |= _by_segment(_by_entry(indices) | _by_entry(values), indices.value[:, 0], rows)
    for dense in step.inputs[3 * count : 3 * count + len(step.attr("dense_types").list.type)]:
        by_row |= _by_entry(dense)
    *entries, shape = _entries_of_rows(step, by_row & ~WHOLE_BATCH)  # an index may well count the rows
    return [*entries, shape if count else np.array([WHOLE_BATCH, 0], np.int32)]


def _reshape(step: OpRun) -> list[np.ndarray]:
    return [to_rank(_by_entry(step.inputs[0]), 2), step.inputs[2].marks]


def _where(step: OpRun) -> list[np.ndarray]:
    return [to_rank(step.inputs[0].full_marks[tuple(step.results[0].T)], 2)]


def _unique(step: OpRun) -> list[np.ndarray]:
    return [np.array(WHOLE_BATCH, np.int32), step.inputs[0].marks]


def _partition(step: OpRun) -> list[np.ndarray]:
    data, parts = step.inputs
    marks = data.marks | to_rank(parts.marks, data.marks.ndim)
    return step.moved({0: np.broadcast_to(marks, data.value.shape)})


def _stitch(step: OpRun) -> list[np.ndarray]:
    data = range(len(step.inputs) // 2, len(step.inputs))
    return [compact(step.moved({index: step.inputs[index].full_marks for index in data})[0])]


def _segments(step: OpRun) -> list[np.ndarray] | None:
    data, segments = step.inputs[:2]
    if segments.value.ndim != 1:
        return None
    marks = _by_entry(data) | _by_entry(segments) & ~WHOLE_BATCH
    return [to_rank(_by_segment(marks, segments.value, len(step.results[0])), step.results[0].ndim)]


def _gathered_segments(step: OpRun) -> list[np.ndarray]:
    data, indices, segments = step.inputs[:3]
    marks = (_by_entry(data)[indices.value] | _by_entry(indices) | _by_entry(segments)) & ~WHOLE_BATCH
    return [to_rank(_by_segment(marks, segments.value, len(step.results[0])), step.results[0].ndim)]


def _times_dense(step: OpRun) -> list[np.ndarray] | None:
    indices, values, _, dense = step.inputs
    if step.attr("adjoint_a").b:
        return None
    by_row = _by_segment(_by_entry(indices) | _by_entry(values), indices.value[:, 0], len(step.results[0]))
    return [to_rank(by_row | dense.all_marks, 2)]


def _sparse_to_dense(step: OpRun) -> list[np.ndarray] | None:
    """Padding to the longest row lets that row reach the others, unless it is with -1, the id of nothing."""
    indices, shape, values, default = step.inputs
    is_nothing = default.value.dtype.kind == "i" and default.value == -1
    if indices.value.ndim != 2 or (shape.full_marks[1:].any() and not is_nothing):
        return None
    marks = step.moved({2: _by_entry(indices) | values.marks, 3: default.full_marks})
    return [compact(marks[0])]


def _ragged_to_dense(step: OpRun) -> list[np.ndarray] | None:
    shape, values, default = step.inputs[:3]
    if shape.value.ndim != 1 or (shape.value[1:] < 0).any() or shape.full_marks[1:].any():
        return None  # padded to the longest row
    return [compact(step.moved({1: values.full_marks, 2: default.full_marks})[0])]


def _ragged_gather(step: OpRun) -> list[np.ndarray]:
    """The new splits, and then the values, which only move."""
    values, indices = step.inputs[-2:]
    moved = step.moved({len(step.inputs) - 2: values.full_marks})[-1]
    by_index = indices.all_marks & ~WHOLE_BATCH
    return [*(_DENSE_SHAPE | by_index for _ in step.results[:-1]), compact(moved) | by_index]


def _dense_counts(step: OpRun) -> list[np.ndarray] | None:
    ids, _, weights = step.inputs
    if ids.value.ndim != 2 or weights.value.size:
        return None
    return [to_rank(_by_entry(ids), 2)]


def _ragged_counts(step: OpRun) -> list[np.ndarray] | None:
    splits, ids, _, weights = step.inputs
    if weights.value.size:
        return None
    rows = np.repeat(np.arange(len(splits.value) - 1), np.diff(splits.value))
    return [to_rank(_by_segment(_by_entry(ids), rows, len(step.results[0])), 2)]


_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "SqrtN")
SPARSE: dict[str, Rule] = {
    **dict.fromkeys(("ParseExample", "ParseExampleV2", "StringSplit", "StringSplitV2"), _parse),
    **dict.fromkeys(("SparseCross", "SparseCrossHashed", "SparseCrossV2"), _cross),
    **{f"{order}Segment{kind}": _segments for order in ("", "Unsorted") for kind in _REDUCTIONS},
    **{f"SparseSegment{kind}{count}": _gathered_segments for kind in _REDUCTIONS for count in ("", "WithNumSegments")},
    **dict.fromkeys(("DynamicStitch", "ParallelDynamicStitch"), _stitch),
    "DenseBincount": _dense_counts,
    "DynamicPartition": _partition,
    "RaggedBincount": _ragged_counts,
    "RaggedGather": _ragged_gather,
    "RaggedTensorToTensor": _ragged_to_dense,
    "SparseFillEmptyRows": _fill_empty_rows,
    "SparseReshape": _reshape,
    "SparseTensorDenseMatMul": _times_dense,
    "SparseToDense": _sparse_to_dense,
    "Unique": _unique,
    "Where": _where,
}
