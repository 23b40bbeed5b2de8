"""Layers that compute what an earlier Keras did, where tf_keras has no such layer or computes something else."""

from typing import Any

import tensorflow as tf
from tf_keras import activations, backend, layers

from tfserve_export.sources.formats.keras.old.configs import cannot_reproduce
from tfserve_export.sources.keras_internals import WithoutInputMasks


def to_channels_last(x: tf.Tensor, data_format: str) -> tf.Tensor:
    return tf.transpose(x, [0, *range(2, len(x.shape)), 1]) if data_format == "channels_first" else x


def from_channels_last(x: tf.Tensor, data_format: str) -> tf.Tensor:
    last = len(x.shape) - 1
    return tf.transpose(x, [0, last, *range(1, last)]) if data_format == "channels_first" else x


class HoldingBidirectional(layers.Bidirectional):
    """At a masked step each direction repeats its last output. In tf.keras it gives zeros."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.forward_layer.zero_output_for_mask = False
        self.backward_layer.zero_output_for_mask = False


class ZeroingBidirectional(layers.Bidirectional):
    """A masked step gives zeros even as the last output, which otherwise is that of the last step not masked."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.forward_layer.zero_output_for_mask = True
        self.backward_layer.zero_output_for_mask = True


class CornerUpSampling2D(layers.UpSampling2D):
    """Bilinear, with each pixel placed at its corner. In tf.keras it is placed at its centre."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        images = to_channels_last(inputs, self.data_format)
        resized = tf.compat.v1.image.resize_bilinear(images, tf.shape(images)[1:3] * self.size)
        outputs = from_channels_last(resized, self.data_format)
        return tf.ensure_shape(outputs, self.compute_output_shape(inputs.shape))


class UnmaskedSoftmax(layers.Softmax):
    """Hands a mask on without applying it."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return super().call(inputs)


class UnmaskedAverage(layers.GlobalAveragePooling1D):
    """Counts the masked steps too."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return super().call(inputs)


class UndatedSoftmax(layers.Softmax):
    """TensorFlow 2.3 ignored the mask of an earlier layer and 2.4 applied it, but both saved their version as 2.4.0."""

    def call(self, inputs: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None and inputs.shape[-len(mask.shape) :].is_compatible_with(mask.shape):
            why = "it gets a mask, which TensorFlow 2.3 ignored and 2.4 applied, and the file may be from either"
            raise cannot_reproduce(self.name, "Softmax", why)
        return super().call(inputs)  # 2.4 would have failed on a mask that does not fit


class UnmaskedAttention(WithoutInputMasks, layers.MultiHeadAttention):
    """Uses the attention_mask that it is given, and neither uses nor hands on the masks of its inputs."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class SizedConv2DTranspose(layers.Conv2DTranspose):
    """Deconvolution2D, which was told the size of its output."""

    def __init__(self, output_size: list[int], **settings: Any) -> None:
        super().__init__(**settings)
        self.output_size = tuple(output_size)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        images = to_channels_last(inputs, self.data_format)
        shape = [tf.shape(images)[0], *self.output_size, self.filters]
        spread = tf.nn.conv2d_transpose(images, self.kernel, shape, self.strides, self.padding.upper())
        return self.activation(from_channels_last(spread + self.bias if self.use_bias else spread, self.data_format))

    def compute_output_shape(self, shape: Any) -> tf.TensorShape:
        is_first = self.data_format == "channels_first"
        row = (self.filters, *self.output_size) if is_first else (*self.output_size, self.filters)
        return tf.TensorShape([shape[0], *row])


class SampleNormalization(layers.BatchNormalization):
    """BatchNormalization with mode=1, which saved running statistics and did not use them."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(inputs, [-1], keepdims=True)
        deviation = tf.sqrt(variance + self.epsilon) + self.epsilon
        return self.gamma * (inputs - mean) / deviation + self.beta


class MatrixDot(layers.Dot):
    """A Dot from when the outer axes of a tensor of rank 4 were paired up. Now each meets every other."""

    def build(self, shapes: Any) -> None:
        if max(len(shape) for shape in shapes) > 3:
            raise cannot_reproduce(self.name, "Dot", "its result for tensors of rank 4 and above has changed")
        super().build(shapes)


class FlooredCosine(MatrixDot):
    """A normalized Dot that takes each sum of squares to be at least 1e-7. In tf.keras that floor is 1e-12."""

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        axes = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        scaled = [tf.math.l2_normalize(x, axis, epsilon=1e-7) for x, axis in zip(inputs, axes, strict=True)]
        return super().call(scaled)


class CosineMerge(MatrixDot):
    """Merge with mode='cos'. Unlike a normalized Dot, it adds an axis, and for matrices is no true cosine."""

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        left, right = inputs
        dot = super().call
        lengths = tf.sqrt(tf.nn.relu(dot([left, left]) * dot([right, right])))  # Keras 1's sqrt clipped at zero
        return tf.expand_dims(dot([left, right]) / tf.maximum(lengths, backend.epsilon()), 1)

    def compute_output_shape(self, shapes: Any) -> tf.TensorShape:
        batch, *row = super().compute_output_shape(shapes)
        return tf.TensorShape([batch, 1, *row])


class OldHighway(layers.Layer):
    def __init__(self, activation: str, bias: bool = True, **settings: Any) -> None:
        super().__init__(**settings)
        self.activation, self.use_bias = activations.get(activation), bias

    def build(self, shape: Any) -> None:
        width = shape[-1]
        self.kernel = self.add_weight("kernel", (width, width))
        self.gate_kernel = self.add_weight("gate_kernel", (width, width))
        self.bias = self.add_weight("bias", (width,)) if self.use_bias else 0.0
        self.gate_bias = self.add_weight("gate_bias", (width,)) if self.use_bias else 0.0

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        gate = tf.sigmoid(inputs @ self.gate_kernel + self.gate_bias)
        return gate * self.activation(inputs @ self.kernel + self.bias) + (1 - gate) * inputs


class OldMaxoutDense(layers.Layer):
    def __init__(self, output_dim: int, nb_feature: int, bias: bool = True, **settings: Any) -> None:
        super().__init__(**settings)
        self.units, self.pieces, self.use_bias = output_dim, nb_feature, bias

    def build(self, shape: Any) -> None:
        self.kernel = self.add_weight("kernel", (self.pieces, shape[-1], self.units))
        self.bias = self.add_weight("bias", (self.pieces, self.units)) if self.use_bias else 0.0

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.einsum("bi,piu->bpu", inputs, self.kernel) + self.bias, axis=1)


class OldSReLU(layers.Layer):
    def build(self, shape: Any) -> None:
        self.supports_masking = True
        self.left = self.add_weight("left", shape[1:])
        self.left_slope = self.add_weight("left_slope", shape[1:])
        self.width = self.add_weight("width", shape[1:])
        self.right_slope = self.add_weight("right_slope", shape[1:])

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        right = self.left + tf.abs(self.width)
        middle = tf.minimum(tf.maximum(inputs, self.left), right)
        return middle - self.left_slope * tf.nn.relu(self.left - inputs) + self.right_slope * tf.nn.relu(inputs - right)


class OldParametricSoftplus(layers.Layer):
    def build(self, shape: Any) -> None:
        self.supports_masking = True
        self.height = self.add_weight("height", shape[1:])
        self.sharpness = self.add_weight("sharpness", shape[1:])

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.height * tf.nn.softplus(self.sharpness * inputs)


def keras_2_hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return activations.hard_sigmoid(x)


STAND_INS = (
    *(UndatedSoftmax, UnmaskedAttention, ZeroingBidirectional, MatrixDot, keras_2_hard_sigmoid),
    *(HoldingBidirectional, CornerUpSampling2D, UnmaskedSoftmax, SizedConv2DTranspose, SampleNormalization),
    *(CosineMerge, OldHighway, OldMaxoutDense, OldSReLU, OldParametricSoftplus, UnmaskedAverage, FlooredCosine),
)
