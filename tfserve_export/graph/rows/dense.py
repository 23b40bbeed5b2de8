"""How marks pass through the ops on dense tensors."""

from functools import partial, reduce

import numpy as np

from tfserve_export.graph.rows.marks import ANY_ROW, WHOLE_BATCH, compact, joined_along, to_rank
from tfserve_export.graph.rows.step import OpRun, Rule

_ELEMENTWISE = """
    Abs Acos Acosh Add AddN AddV2 Angle ApproximateEqual AsString Asin Asinh Atan Atan2 Atanh BesselI0e BesselI1e
    BitwiseAnd BitwiseOr BitwiseXor Bucketize Cast Ceil CheckNumerics CheckNumericsV2 ClipByValue Complex ComplexAbs
    Conj Cos Cosh DecodeBase64 DecodeCSV Digamma Div DivNoNan Elu EncodeBase64 EnsureShape Equal Erf Erfc Erfinv Exp
    Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Floor FloorDiv FloorMod
    Greater GreaterEqual Imag Invert IsFinite IsInf IsNan LeakyRelu LeftShift Less LessEqual Lgamma Log Log1p
    LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Neg NotEqual Pow Real RealDiv Reciprocal
    RegexFullMatch RegexReplace Relu Relu6 RightShift Rint Round Rsqrt SelectV2 Selu Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Square SquaredDifference StaticRegexFullMatch StaticRegexReplace StringJoin StringLength StringLower
    StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper Sub
    Substr Tan Tanh TruncateDiv TruncateMod UnicodeScript UnicodeTranscode Xdivy Xlog1py Xlogy
"""
_MOVING_THE_FIRST_INPUT = """
    BatchToSpace BatchToSpaceND BroadcastTo DepthToSpace ExpandDims MatrixBandPart MatrixDiag MatrixDiagPart MirrorPad
    Pad Reshape Reverse ReverseV2 Slice SpaceToBatch SpaceToBatchND SpaceToDepth SplitV Squeeze Tile Transpose Unpack
"""
_WITHIN_EACH_ITEM = """
    AdjustContrastv2 AvgPool AvgPool3D BiasAdd BiasAddV1 Conv Conv2D Conv3D DepthwiseConv2dNative Dilation2D
    ExtractImagePatches ExtractVolumePatches LRN MaxPool MaxPool3D MaxPoolV2 Mfcc ResizeArea ResizeBicubic
    ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate
"""
_WITHIN_THE_LAST_AXIS = """
    AdjustHue AdjustSaturation FFT HSVToRGB IFFT IRFFT LogSoftmax NthElement RFFT RGBToHSV Softmax TopKV2
"""
_WITHIN_EACH_MATRIX = """
    Cholesky FFT2D IFFT2D IRFFT2D MatrixDeterminant MatrixDiagPartV3 MatrixInverse Qr RFFT2D SelfAdjointEigV2 Svd
"""
_REDUCING = "All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod ReduceJoin Sum"
_NO_END = 2**31 - 1


def _elementwise(step: OpRun) -> list[np.ndarray]:
    return [reduce(np.bitwise_or, (each.marks for each in step.inputs))] * len(step.results)


def _constant(step: OpRun) -> list[np.ndarray]:
    return [np.array(0, np.int32)]


def _select(step: OpRun) -> list[np.ndarray]:
    """Unlike SelectV2, it lines a condition up with the first axis."""
    condition, then, otherwise = (each.marks for each in step.inputs)
    return [to_rank(condition, then.ndim) | then | otherwise]


def _moving(positions: slice, step: OpRun) -> list[np.ndarray]:
    """The op only rearranges the inputs at `positions`, so it can rearrange their marks as well."""
    data = range(len(step.inputs))[positions]
    settings = step.marks_of_settings(data)
    if not any(step.inputs[index].all_marks for index in data):
        return [np.array(settings, np.int32)] * len(step.results)
    return [compact(marks) | settings for marks in step.moved({index: step.inputs[index].full_marks for index in data})]


def _strided_slice(step: OpRun) -> list[np.ndarray] | None:
    """A bound that this small batch does not reach, as in x[:128] or x[-128:], would cut a larger one short."""
    x, begin, end, _ = step.inputs
    if len(x.marks) > 1 and end.value.size and not (step.attr("ellipsis_mask").i | step.attr("new_axis_mask").i) & 1:
        for bound, mask in ((begin, "begin_mask"), (end, "end_mask")):
            if not step.attr(mask).i & 1 and not bound.all_marks and len(x.value) < abs(bound.value[0]) < _NO_END:
                return None
    return _moving(slice(1), step)


def _within_each_item(positions: slice, step: OpRun) -> list[np.ndarray]:
    """The op works on each item along the first axis of the inputs at `positions`, as a convolution does."""
    data = range(len(step.inputs))[positions]
    marks = (step.inputs[index].marks for index in data)
    by_item = reduce(np.bitwise_or, (joined_along(each, range(1, each.ndim), keepdims=False) for each in marks))
    return [to_rank(by_item | step.marks_of_settings(data), result.ndim) for result in step.results]


def _batch_norm(step: OpRun) -> list[np.ndarray]:
    """In training mode each channel is normalised alone. Keras 2 uses that for layer norm, with rows as channels."""
    marks, settings = step.inputs[0].marks, step.marks_of_settings([0])
    if step.attr("is_training").b:
        channels = 1 if step.attr("data_format").s.startswith(b"NC") else marks.ndim - 1
        marks = joined_along(marks, set(range(marks.ndim)) - {channels})
    statistics = np.array(step.inputs[0].all_marks | settings, np.int32)
    return [marks | settings] + [statistics] * (len(step.results) - 1)


def _within_last_axes(count: int, step: OpRun) -> list[np.ndarray]:
    marks = step.inputs[0].marks
    leading = joined_along(marks, range(-count, 0), keepdims=False) | step.marks_of_settings([0])
    return [to_rank(np.asarray(leading), result.ndim) for result in step.results]


def _along_axes(position: int, step: OpRun) -> list[np.ndarray]:
    """The input at `position` lists the axes along which values meet."""
    marks = step.inputs[0].marks
    axes = {int(axis) % marks.ndim for axis in step.inputs[position].value.flat} if marks.ndim else ()
    return [joined_along(marks, axes, keepdims=step.results[0].ndim == marks.ndim) | step.marks_of_settings([0])]


def _reverse_sequence(step: OpRun) -> list[np.ndarray]:
    x, lengths = step.inputs
    by_item = np.moveaxis(to_rank(lengths.marks, x.marks.ndim), 0, step.attr("batch_dim").i)
    return [joined_along(x.marks, [step.attr("seq_dim").i]) | by_item]


def _block_lstm(step: OpRun) -> list[np.ndarray]:
    """Its sequence and its results are [steps, rows, width], and its two states are [rows, width]."""
    _, sequence, memory, output = (each.marks for each in step.inputs[:4])
    by_row = joined_along(sequence, [0, 2]) | joined_along(memory, [1]) | joined_along(output, [1])
    return [by_row | step.marks_of_settings([1, 2, 3])] * len(step.results)


def _one_hot(step: OpRun) -> list[np.ndarray]:
    indices, *settings = step.inputs
    return [
        reduce(np.bitwise_or, (each.all_marks for each in settings), np.expand_dims(indices.marks, step.attr("axis").i))
    ]


def _matrix_product(step: OpRun) -> list[np.ndarray]:
    left, right = (each.marks for each in step.inputs)
    if step.attr("transpose_a").b or step.attr("adj_x").b:
        left = left.swapaxes(-1, -2)
    if step.attr("transpose_b").b or step.attr("adj_y").b:
        right = right.swapaxes(-1, -2)
    return [joined_along(left, [-1]) | joined_along(right, [-2])]


def _einsum(step: OpRun) -> list[np.ndarray]:
    """Each bit of each operand goes through the same equation, with ones for the other operand."""
    equation, marks = step.attr("equation").s.decode(), np.array(0, np.int32)
    for index, operand in enumerate(step.inputs):
        for bit in (1 << place for place in range(32) if operand.all_marks >> place & 1):
            operands = [np.ones((1,) * each.marks.ndim) for each in step.inputs]
            operands[index] = (operand.marks & bit).astype(float)
            marks = marks | np.where(np.einsum(equation, *operands) > 0, np.int32(bit), np.int32(0))
    return [marks]


def _gather(step: OpRun) -> list[np.ndarray]:
    source, indices = step.inputs[:2]
    axis, shared = int(step.inputs[2].value) if len(step.inputs) > 2 else 0, step.attr("batch_dims").i
    axis, shared = axis % source.value.ndim, shared if shared >= 0 else shared + indices.value.ndim
    by_index = indices.marks.reshape(
        indices.marks.shape[:shared] + (1,) * (axis - shared) + indices.marks.shape[shared:]
    )
    return [_gathered(step, by_index)]


def _gather_nd(step: OpRun) -> list[np.ndarray]:
    return [_gathered(step, joined_along(step.inputs[1].marks, [-1], keepdims=False))]


def _gathered(step: OpRun, by_index: np.ndarray) -> np.ndarray:
    source, indices = step.inputs[:2]
    by_index = to_rank(by_index, step.results[0].ndim)
    if not source.all_marks:
        return by_index
    moved = compact(step.moved({0: source.full_marks})[0])
    if source.selected_by and indices.all_marks & ANY_ROW:
        moved = moved & ~WHOLE_BATCH  # each row takes its own back out of what Unique pooled
    return moved | (by_index & ~WHOLE_BATCH)  # an index into rows counts them, so it may well use the batch size


def _each(ops: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(ops.split(), rule)


# These also hold for a list of entries whose length depends on data, and give such a list in turn.
ENTRY_BY_ENTRY: dict[str, Rule] = {
    **_each(_ELEMENTWISE, _elementwise),
    **_each(_MOVING_THE_FIRST_INPUT, partial(_moving, slice(1))),
    **_each("Concat Fill Split", partial(_moving, slice(1, None))),
    **_each("OnesLike Rank ZerosLike", _constant),
    **_each("Gather GatherV2", _gather),
    "ConcatV2": partial(_moving, slice(-1)),
    "GatherNd": _gather_nd,
    "OneHot": _one_hot,
    "Pack": partial(_moving, slice(None)),
    "PadV2": partial(_moving, slice(0, None, 2)),
    "Select": _select,
    "StridedSlice": _strided_slice,
}
DENSE: dict[str, Rule] = {
    **ENTRY_BY_ENTRY,
    **_each(_WITHIN_EACH_ITEM, partial(_within_each_item, slice(1))),
    **_each("Conv2DBackpropInput Conv3DBackpropInputV2", partial(_within_each_item, slice(2, 3))),
    **_each("CombinedNonMaxSuppression GRUBlockCell LowerBound UpperBound", partial(_within_each_item, slice(2))),
    **_each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", _batch_norm),
    **_each("DecodePaddedRaw DecodeRaw", partial(_within_last_axes, 0)),
    **_each(_WITHIN_THE_LAST_AXIS, partial(_within_last_axes, 1)),
    **_each(_WITHIN_EACH_MATRIX, partial(_within_last_axes, 2)),
    **_each(f"{_REDUCING} Cumprod Cumsum CumulativeLogsumexp", partial(_along_axes, 1)),
    **_each("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul", _matrix_product),
    **_each("BlockLSTM BlockLSTMV2", _block_lstm),
    "Einsum": _einsum,
    "LSTMBlockCell": partial(_within_each_item, slice(3)),
    "ReverseSequence": _reverse_sequence,
    "Roll": partial(_along_axes, 2),
}
