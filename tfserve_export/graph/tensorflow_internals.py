"""Every use of a private TensorFlow API, so that a new release of TensorFlow has one file to be checked against.

The exceptions are programs of their own: artefacts/litert/converter_process.py and graph/mlir_process.py.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.python import _pywrap_mlir
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.eager import context
from tensorflow.python.framework import convert_to_constants, op_def_registry
from tensorflow.python.framework.function import Defun


def registered_op(name: str) -> OpDef | None:
    """The definition of an op, or None if this TensorFlow has no such op."""
    return op_def_registry.get(name)


def function_named_by_content(body: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType, *, optimize: bool) -> Any:
    """Make a graph function of one tensor, which is never inlined.

    Unlike a tf.function, it is named after its content: the same in every run, and never the name of a source's own.
    """
    function = Defun(dtype, noinline=True)(body)
    if not optimize:
        function._create_definition_if_needed()
        with function._c_func.get() as handle:  # Grappler passes over the functions of tf.data, and over no others
            c_api.TF_FunctionSetAttrValueProto(handle, "_tf_data_function", AttrValue(b=True).SerializeToString())
    return function


@contextmanager
def eager_mode() -> Iterator[None]:
    """Leave the default graph for a while. Another stands in for it, as even an eager table joins a collection."""
    with tf.Graph().as_default(), context.eager_mode():
        yield


def with_variables_frozen(function: Any) -> Any:
    """A concrete function like that one, with constants in place of what it captured."""
    return convert_to_constants.convert_variables_to_constants_v2(function)


def set_attribute(op: tf.Operation, key: str, value: AttrValue) -> None:
    """Change an op that is in a graph already, without inferring its shapes again."""
    op._set_attr(key, value)


def is_trackable(thing: Any) -> bool:
    """Whether a checkpoint can hold it. A tf.Module is one such thing, and a Keras 3 model another."""
    return isinstance(thing, tf.__internal__.tracking.Trackable)


def litert_schema() -> Any:
    """The classes of a LiteRT file's tables. Few commands need them, and they are slow to import."""
    from tensorflow.lite.python import schema_py_generated

    return schema_py_generated


def mlir_library() -> str:
    """The file of TensorFlow's binding of MLIR. The public `run_pass_pipeline` takes no bytecode."""
    return _pywrap_mlir.__file__


def stablehlo_library() -> Any:
    """StableHLO's own functions for portable modules. Only models from JAX need them."""
    from tensorflow.compiler.mlir.stablehlo import stablehlo

    return stablehlo


def newest_call_version() -> int:
    """The highest `version` of XlaCallModule that this TensorFlow runs."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.call_module_maximum_supported_version()
