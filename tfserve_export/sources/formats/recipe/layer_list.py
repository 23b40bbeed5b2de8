"""Build the architecture that `model.layers` describes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfserve_export.config import layers
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import shape_text
from tfserve_export.graph.build import op_name
from tfserve_export.graph.execute import reason

_DEFAULT_NAMES = {
    "conv": "conv2d",
    "depthwise": "depthwise_conv2d",
    "dense": "dense",
    "batch_norm": "batch_normalization",
}


class LayerBuilder:
    """Adds layers to the default graph. Its variables have no initial values, so none can be exported by accident."""

    def __init__(self, templates: Mapping[layers.Role, str]) -> None:
        self._templates = templates
        self._unnamed: Counter[str] = Counter()
        self.variables: dict[str, str] = {}  # the name in the checkpoint, by node

    def stack(self, stack: Sequence[layers.Layer], x: tf.Tensor, key: str = "model.layers") -> tf.Tensor:
        for index, layer in enumerate(stack):
            try:
                name = self._name(layer)
                with tf.name_scope(op_name(name)):
                    x = _activated(self._layer(layer, name, x, f"{key}.{index}"), getattr(layer, "activation", None))
            except ValueError as cause:
                raise InputError(
                    f"{key}.{index}: {layer.type} cannot take an input of shape {shape_text(x.shape.as_list())}: "
                    f"{reason(cause)}."
                ) from cause
        return x

    def _name(self, layer: layers.Layer) -> str:
        """As Keras and tf.layers name layers: dense, dense_1, ..."""
        name = getattr(layer, "name", None)
        if name:
            return name
        base = _DEFAULT_NAMES.get(layer.type, layer.type)
        self._unnamed[base] += 1
        return base if self._unnamed[base] == 1 else f"{base}_{self._unnamed[base] - 1}"

    def _layer(self, layer: layers.Layer, name: str, x: tf.Tensor, key: str) -> tf.Tensor:
        match layer:
            case layers.Weighted():
                return self._weighted(layer, name, x)
            case layers.Pool():
                pool = tf.nn.max_pool2d if layer.type == "max_pool" else tf.nn.avg_pool2d
                return pool(x, layer.size, layer.stride or layer.size, layer.padding.upper())
            case layers.Lrn():
                return tf.nn.local_response_normalization(x, layer.radius, layer.bias, layer.alpha, layer.beta)
            case layers.Activation():
                return tf.nn.leaky_relu(x, layer.alpha) if layer.type == "leaky_relu" else _activated(x, layer.type)
            case layers.Collapse(type="flatten"):
                size = x.shape[1:].num_elements()
                if size is None:
                    raise ValueError("it needs a fixed size, from input.image_size or input.shape")
                return tf.reshape(x, [-1, size])
            case layers.Collapse():
                return (tf.reduce_mean if layer.type == "global_avg_pool" else tf.reduce_max)(x, [1, 2])
            case layers.Residual():
                return self.stack(layer.layers, x, f"{key}.layers") + self.stack(layer.shortcut, x, f"{key}.shortcut")
            case _:
                return x

    def _weighted(self, layer: layers.Weighted, name: str, x: tf.Tensor) -> tf.Tensor:
        def variable(role: layers.Role, *shape: int) -> tf.Tensor:
            template = layer.variables.get(role) or self._templates.get(role) or f"{{name}}/{role}"
            handle = tf.raw_ops.VarHandleOp(
                dtype=x.dtype, shape=shape, shared_name=f"{role}_{len(self.variables)}", name=role
            )
            self.variables[handle.op.name] = template.replace("{name}", name)
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)

        depth = x.shape[-1]
        if depth is None or x.shape.rank < 2 or not x.dtype.is_floating:
            raise ValueError("it needs floats with a fixed last dimension")
        match layer:
            case layers.BatchNorm():
                gamma = variable("gamma", depth) if layer.scale else None
                beta = variable("beta", depth) if layer.center else None
                mean, variance = variable("moving_mean", depth), variable("moving_variance", depth)
                return tf.nn.batch_normalization(x, mean, variance, beta, gamma, layer.epsilon)
            case layers.Conv():
                kernel = variable("kernel", *layer.kernel, depth, layer.filters)
                x = tf.raw_ops.Conv2D(input=x, filter=kernel, **_window(layer))
            case layers.Depthwise():
                kernel = variable("depthwise_kernel", *layer.kernel, depth, layer.multiplier)
                x = tf.nn.depthwise_conv2d(x, kernel, **(_window(layer) | {"dilations": layer.dilation}))
            case layers.Dense():
                kernel = variable("kernel", depth, layer.units)
                x = tf.matmul(x, kernel)
        return tf.nn.bias_add(x, variable("bias", x.shape[-1])) if getattr(layer, "bias", False) else x


def _window(layer: layers.Sliding) -> dict[str, Any]:
    return {"strides": [1, *layer.stride, 1], "dilations": [1, *layer.dilation, 1], "padding": layer.padding.upper()}


def _activated(x: tf.Tensor, function: str | None) -> tf.Tensor:
    return getattr(tf.nn, function)(x) if function else x
