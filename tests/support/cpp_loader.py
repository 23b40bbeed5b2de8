"""Load and run a SavedModel with the C++ loader that TensorFlow Serving uses, through TensorFlow's C API.

As a script, so that it can run under another TensorFlow release, it reads jobs from one pickle file and writes the
replies to another. Values are nested lists, as NumPy's own pickles differ between its releases.
"""

import ctypes
import pickle
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

STRING_BYTES = 24  # sizeof(TF_TString)


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p)]


def call(name, result, *arguments):
    """Plain ints are pointers; other integers come wrapped in their C type."""
    function = getattr(ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2"))), name)
    function.restype = result
    return function(*(c_void_p(each) if isinstance(each, int) else each for each in arguments))


def checked(name, result, *arguments):
    status = call("TF_NewStatus", c_void_p)
    value = call(name, result, *arguments, status)
    if call("TF_GetCode", c_int, status):
        raise RuntimeError(call("TF_Message", c_char_p, status).decode())
    return value


def to_tensor(value, dtype):
    array = np.array(value, dtype.as_numpy_dtype)
    size = array.size * STRING_BYTES if dtype == tf.string else array.nbytes
    dims = (c_int64 * array.ndim)(*array.shape)
    tensor = call("TF_AllocateTensor", c_void_p, c_int(dtype.as_datatype_enum), dims, c_int(array.ndim), c_size_t(size))
    data = call("TF_TensorData", c_void_p, tensor)
    if dtype != tf.string:
        ctypes.memmove(data, array.tobytes(), size)
    for index, text in enumerate(array.flat if dtype == tf.string else ()):
        call("TF_StringInit", None, data + index * STRING_BYTES)
        call("TF_StringCopy", None, data + index * STRING_BYTES, text, c_size_t(len(text)))
    return tensor


def from_tensor(tensor):
    dtype = tf.as_dtype(call("TF_TensorType", c_int, tensor))
    shape = [call("TF_Dim", c_int64, tensor, c_int(axis)) for axis in range(call("TF_NumDims", c_int, tensor))]
    data, size = call("TF_TensorData", c_void_p, tensor), call("TF_TensorByteSize", c_size_t, tensor)
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(data, size), dtype.as_numpy_dtype).reshape(shape).tolist()
    texts = [
        ctypes.string_at(call("TF_StringGetDataPointer", c_void_p, at), call("TF_StringGetSize", c_size_t, at))
        for at in range(data, data + size, STRING_BYTES)
    ]
    return np.array(texts, object).reshape(shape).tolist()


def ask(folder, feeds):
    graph, buffer = call("TF_NewGraph", c_void_p), call("TF_NewBuffer", POINTER(Buffer))
    options, tags = call("TF_NewSessionOptions", c_void_p), (c_char_p * 1)(b"serve")
    session = checked(
        "TF_LoadSessionFromSavedModel", c_void_p, options, None, bytes(Path(folder)), tags, c_int(1), graph, buffer
    )
    meta = MetaGraphDef.FromString(ctypes.string_at(buffer.contents.data, buffer.contents.length))
    signature = meta.signature_def["serving_default"]

    def endpoints(infos):
        names = [info.name.split(":") for info in infos]
        return (Output * len(names))(
            *(
                Output(call("TF_GraphOperationByName", c_void_p, graph, node.encode()), int(index))
                for node, index in names
            )
        )

    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    values = (c_void_p * len(inputs))(
        *(to_tensor(feeds[alias], tf.as_dtype(info.dtype)) for alias, info in inputs.items())
    )
    results = (c_void_p * len(outputs))()
    fed, fetched = (
        (endpoints(inputs.values()), values, c_int(len(inputs))),
        (endpoints(outputs.values()), byref(results), c_int(len(outputs))),
    )
    checked("TF_SessionRun", None, session, None, *fed, *fetched, None, c_int(0), None)
    return dict(zip(outputs, map(from_tensor, results), strict=True))


if __name__ == "__main__":
    jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps((tf.__version__, [ask(folder, feeds) for folder, feeds in jobs])))
