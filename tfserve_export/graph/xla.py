"""Which XlaCallModule ops may run: those whose module is for the CPU, and does nothing but compute."""

import re

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.findings import Finding, error
from tfserve_export.core.phrases import listing
from tfserve_export.graph import stablehlo
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.tensorflow_internals import newest_call_version

CALL_MODULE = "XlaCallModule"
XLA_OP = re.compile(r"Xla[A-Z]\w+")
_OLDEST_CALL_VERSION = 4

# Ops are refused unless they are listed. Left out are infeed, outfeed, send, recv, rng and those between devices.
_PURE_OPS = frozenset(
    """
    module func call return composite custom_call case if while tuple get_tuple_element optimization_barrier
    constant iota dynamic_iota get_dimension_size set_dimension_size
    abs add and atan2 cbrt ceil clamp compare complex cosine count_leading_zeros divide exponential
    exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum multiply negate not or popcnt
    power real remainder round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic
    shift_right_logical sign sine sqrt subtract tan tanh xor
    bitcast_convert convert reduce_precision uniform_dequantize uniform_quantize
    broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad dynamic_reshape
    dynamic_slice dynamic_update_slice gather pad real_dynamic_slice reshape reverse scatter slice transpose
    batch_norm_grad batch_norm_inference batch_norm_training cholesky convolution dot dot_general dynamic_conv fft map
    reduce reduce_window rng_bit_generator select_and_scatter sort triangular_solve
    """.split()  # noqa: SIM905
)
# XLA turns each of these into plain ops, or drops it. Any other target is native code, found by its name.
_PURE_CALLS = frozenset(
    """
    shape_assertion Sharding ApproxTopK mhlo.erf mhlo.tan mhlo.topk
    mhlo.acos mhlo.acosh mhlo.asin mhlo.asinh mhlo.atanh mhlo.cosh mhlo.sinh
    stablehlo.dynamic_approx_top_k stablehlo.dynamic_reduce_window stablehlo.dynamic_rng_bit_generator
    stablehlo.dynamic_top_k
    """.split()  # noqa: SIM905
)


def module_refusal(node: NodeDef) -> Finding | None:
    """Why this XlaCallModule must not run. The message does not name the node yet."""
    module, version = attr(node, "module").s, attr(node, "version").i
    if not _OLDEST_CALL_VERSION <= version <= newest_call_version():
        known = f"{_OLDEST_CALL_VERSION} to {newest_call_version()}"
        message = f"Calls a JAX module in version {version} of the op, and this TensorFlow runs {known}"
        remedy = f"Export it from JAX with JAX_EXPORT_CALLING_CONVENTION_VERSION={newest_call_version()}."
        return error("ops.module-unreadable", message, remedy)
    platforms = [each.decode(errors="replace") for each in attr(node, "platforms").list.s]
    if platforms and "CPU" not in platforms and b"platform" not in attr(node, "disabled_checks").list.s:
        remedy = (
            'Export it from JAX with native_serialization_platforms=["cpu"], which Keras takes in jax2tf_kwargs, '
            "or with JAX_PLATFORMS=cpu."
        )
        return error("ops.module-platform", f"Was compiled by JAX for {listing(platforms)}, not for the CPU", remedy)
    held = stablehlo.contents(module)
    if held is None:
        return _unreadable(module)
    outside = sorted((held.ops - _PURE_OPS) | (held.custom_calls - _PURE_CALLS))
    outside += [f"the function {each.name}" for each in attr(node, "function_list").list.func]
    if not outside and (held.has_tokens or attr(node, "has_token_input_output").b):
        outside = ["ordered side effects"]
    if outside:
        message = f"Holds a JAX module that uses {listing(outside)}, and so may do more than compute"
        remedy = "Export it from JAX without callbacks, call_tf, debug prints, LAPACK routines or several devices."
        return error("ops.module-calls-out", message, remedy)
    return None


def _unreadable(module: bytes) -> Finding:
    version, own = stablehlo.written_for(module), stablehlo.own_version()
    cause, remedy = "is damaged, or is no StableHLO", "Export it from JAX again."
    if b"\0sdy\0" in module:  # among the names of its dialects
        cause = "has Shardy's annotations, which TensorFlow cannot list"
        remedy = "Export it from JAX without a device mesh, or with JAX_USE_SHARDY_PARTITIONER=false."
    elif version > own:
        cause = f"is StableHLO {stablehlo.dotted(version)}, and this TensorFlow reads up to {stablehlo.dotted(own)}"
        remedy = "Export it with an older JAX."
    return error("ops.module-unreadable", f"Holds a JAX module that cannot be screened, as it {cause}", remedy)


def input_handed_back(node: NodeDef, output: int) -> str | None:
    """The input that an XlaCallModule gives as this output, unchanged."""
    if node.op != CALL_MODULE or module_refusal(node):
        return None
    place = stablehlo.arguments_returned(attr(node, "module").s).get(output)
    if place is None:
        return None
    if len(attr(node, "platforms").list.s) > 1:  # the module's first argument then says which one it is on
        place -= 1
    return node.input[place] if 0 <= place < len(attr(node, "Tin").list.type) else None


def narrow_types_inside(node: NodeDef) -> frozenset[str]:
    """The 16-bit floats that an XlaCallModule computes in."""
    held = stablehlo.contents(attr(node, "module").s) if node.op == CALL_MODULE else None
    return held.narrow_types if held else frozenset()
