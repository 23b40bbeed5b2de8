"""Have the installed Keras release save small models, each beside its own answers. Runs on Python 3.7 and later.

python scripts/make_keras_models.py keras corpus/2.2.4            # a model for each probe that the release can build
python scripts/make_keras_models.py tf.keras out --pack NAME lstm gru   # one model, with an output for each probe
"""

import argparse
import importlib
import zlib
from functools import partial
from pathlib import Path

import numpy as np

SHAPES = {
    "vector": (6,),
    "series": (5, 4),
    "gappy": (5, 4),
    "tokens": (5,),
    "image": (7, 6, 4),
    "volume": (4, 5, 3, 2),
}
ACTIVATIONS = """relu tanh sigmoid hard_sigmoid softmax softplus softsign elu selu exponential swish gelu mish relu6
    leaky_relu hard_silu hard_swish log_softmax""".split()  # noqa: SIM905
FIRST = {"data_format": "channels_first"}
STEPS = {"return_sequences": True}


def chain(*layers):
    def call(x):
        for layer in layers:
            x = layer(x)
        return x

    return call


def probes(keras):
    """For each probe, the input that it takes and a function that makes its layers."""
    L, is_keras_1 = keras.layers, keras.__version__.startswith("1")

    def one(source, kind, *arguments, **settings):
        return source, lambda: getattr(L, kind)(*arguments, **settings)

    def one_of_keras_1(source, kind, *arguments, **settings):
        """A file of Keras 1 tells its backend only by its weights, and its ordering only by some of its layers."""
        source, make = one(source, kind, *arguments, **settings)
        if source not in ("image", "volume"):
            return source, (lambda: chain(L.Dense(4), make())) if "Pooling" in kind else make
        pool = L.MaxPooling2D if source == "image" else L.MaxPooling3D
        window, ordering = (1,) * (len(SHAPES[source]) - 1), settings.get("dim_ordering", "tf")
        return source, lambda: chain(L.PReLU(), pool(window, dim_ordering=ordering), make())

    if is_keras_1:
        return {**shared_probes(keras, L, one_of_keras_1), **keras_1_probes(keras, L, one_of_keras_1)}
    return {**shared_probes(keras, L, one), **later_probes(keras, L, one)}


def shared_probes(keras, L, one):
    def nested(kind, frozen=False, trainable=True):
        first = L.Dense(6, input_shape=(6,), trainable=not frozen)
        layers = [first, L.BatchNormalization(), L.Dense(6), L.BatchNormalization()]
        if kind == "sequential":
            inner = keras.models.Sequential(layers)
        else:
            x = L.Input((6,))
            inner = keras.models.Model(x, chain(*layers)(x))
        inner.trainable = trainable
        return inner

    def twice(layer):
        return chain(layer, L.Activation("tanh"), layer)

    def masked(*layers):
        return chain(L.Masking(), *layers)

    def both_ways(rnn, **settings):
        return L.Bidirectional(rnn, **settings)

    table = {
        "dense": one("vector", "Dense", 3, activation="tanh"),
        "dense_steps": one("series", "Dense", 3, activation="softmax"),
        "dropout": one("vector", "Dropout", 0.5),
        "flatten": one("image", "Flatten"),
        "reshape": one("image", "Reshape", (6, 28)),
        "permute": one("image", "Permute", (3, 1, 2)),
        "repeat": one("vector", "RepeatVector", 2),
        "activity": ("vector", lambda: chain(L.Dense(3), L.ActivityRegularization(l1=0.1))),
        "batch_norm": one("image", "BatchNormalization"),
        "batch_norm_axis": one("image", "BatchNormalization", axis=1, epsilon=0.1),
        "batch_norm_frozen": one("vector", "BatchNormalization", trainable=False),
        "embedding": one("tokens", "Embedding", 9, 3),
        "embedding_masked": ("tokens", lambda: chain(L.Embedding(9, 3, mask_zero=True), L.LSTM(3, **STEPS))),
        "shared": ("vector", lambda: twice(L.Dense(6))),
        "nested_model": ("vector", lambda: nested("model")),
        "nested_sequential": ("vector", lambda: nested("sequential")),
        "nested_shared": ("vector", lambda: twice(nested("sequential"))),
        "nested_part_frozen": ("vector", lambda: nested("model", frozen=True)),
        "nested_frozen": ("vector", lambda: nested("model", trainable=False)),
        "nested_frozen_sequential": ("vector", lambda: nested("sequential", trainable=False)),
        "distributed": ("series", lambda: L.TimeDistributed(L.Dense(3))),
        "distributed_masked": ("gappy", lambda: masked(L.TimeDistributed(L.Dense(3)), L.GRU(2, **STEPS))),
        "distributed_pool": ("volume", lambda: L.TimeDistributed(L.MaxPooling2D())),
        "average_masked": ("gappy", lambda: masked(L.Dense(3), L.GlobalAveragePooling1D())),
        "activation_masked": ("gappy", lambda: masked(L.Dense(3), L.Activation("softmax"), L.GRU(2))),
        "softmax_masked": ("gappy", lambda: masked(L.Dense(5), L.Softmax())),
        "batch_norm_masked": ("gappy", lambda: masked(L.BatchNormalization(), L.GRU(2))),
        "both_ways_stacked": ("gappy", lambda: masked(both_ways(L.GRU(2, **STEPS)), both_ways(L.GRU(2)))),
        "both_ways_sum": ("series", lambda: both_ways(L.GRU(2, go_backwards=True, **STEPS), merge_mode="sum")),
        "spatial_dropout": one("image", "SpatialDropout2D", 0.5),
        "gaussian": ("vector", lambda: chain(L.GaussianNoise(0.5), L.GaussianDropout(0.5))),
        "upsampling_1d": one("series", "UpSampling1D", 2),
        "upsampling_2d": one("image", "UpSampling2D", (2, 3)),
        "upsampling_3d": one("volume", "UpSampling3D"),
        "padding_1d": one("series", "ZeroPadding1D", (1, 2)),
        "padding_2d": one("image", "ZeroPadding2D", (1, 2)),
        "padding_3d": one("volume", "ZeroPadding3D", (1, 2, 0)),
        "cropping_1d": one("series", "Cropping1D", (1, 2)),
        "cropping_2d": one("image", "Cropping2D", ((1, 2), (0, 1))),
        "cropping_3d": one("volume", "Cropping3D"),
    }
    for name in ACTIVATIONS:
        table[f"activation_{name}"] = one("vector", "Activation", name)
    for kind in ("LeakyReLU", "PReLU", "ELU", "ThresholdedReLU"):
        table[kind.lower()] = one("series", kind)
    table["prelu_shared"] = one("image", "PReLU", shared_axes=[1, 2])
    for kind in ("Max", "Average"):
        for rank, source in (("1D", "series"), ("2D", "image"), ("3D", "volume")):
            name, size = f"{kind}_pool_{rank}".lower(), 3 if rank == "1D" else (3,) * int(rank[0])
            stride = 2 if rank == "1D" else (2,) * int(rank[0])
            table[name] = one(source, f"{kind}Pooling{rank}")
            table[f"{name}_same"] = one(source, f"{kind}Pooling{rank}", size, stride, "same")
            table[f"{name}_even"] = one(source, f"{kind}Pooling{rank}", stride, stride, "same")
            table[f"{name}_global"] = one(source, f"Global{kind}Pooling{rank}")
    for kind in ("SimpleRNN", "GRU", "LSTM"):
        name = kind.lower()
        table[name] = one("series", kind, 3)
        table[f"{name}_backwards"] = one("series", kind, 3, go_backwards=True, unroll=True, **STEPS)
        table[f"{name}_masked"] = "gappy", lambda kind=kind: masked(getattr(L, kind)(3, **STEPS))
        table[f"{name}_both_ways"] = "gappy", lambda kind=kind: masked(both_ways(getattr(L, kind)(3, **STEPS)))
    return table


def keras_1_probes(keras, L, one):
    def merged(mode, **settings):
        return lambda x: L.merge([L.Dense(4)(x), L.Dense(4)(x)], mode=mode, **settings)

    def half_masked(mode):
        return lambda x: L.GRU(2)(L.merge([L.Masking()(x), L.Masking(9.0)(L.Dense(4)(x))], mode=mode))

    penalty = keras.regularizers.l2
    table = {
        "dense_options": (
            "vector",
            lambda: L.Dense(3, bias=False, W_regularizer=penalty(), W_constraint=keras.constraints.maxnorm()),
        ),
        "conv_1d": one("series", "Convolution1D", 3, 2, border_mode="same", subsample_length=2),
        "conv_1d_valid": one("series", "Convolution1D", 3, 2),
        "atrous_1d": one("series", "AtrousConvolution1D", 3, 2, atrous_rate=2),
        "local_1d": one("series", "LocallyConnected1D", 3, 2),
        "highway": one("vector", "Highway", activation="relu"),
        "maxout": one("vector", "MaxoutDense", 3),
        "distributed_dense": one("series", "TimeDistributedDense", 3),
        "distributed_conv": ("volume", lambda: L.TimeDistributed(L.Convolution2D(2, 2, 2))),
        "srelu": one("series", "SReLU"),
        "parametric_softplus": one("series", "ParametricSoftplus"),
        "batch_norm_mode_1": one("vector", "BatchNormalization", mode=1),
        "batch_norm_mode_2": one("vector", "BatchNormalization", mode=2),
        "padding_2d_uneven": one("image", "ZeroPadding2D", (1, 2, 0, 3)),
        "padding_2d_named": one("image", "ZeroPadding2D", {"top_pad": 1, "right_pad": 2}),
        "embedding_dropout": one("tokens", "Embedding", 9, 3, dropout=0.5),
        "merge_dot_steps": ("series", lambda: merged("dot", dot_axes=(1, 1))),
        "merge_cos_steps": ("series", lambda: merged("cos", dot_axes=2)),
        "merge_concat_axis": ("series", lambda: merged("concat", concat_axis=1)),
        "merge_function": ("vector", lambda: merged(lambda pair: pair[0] - pair[1], output_shape=(4,))),
    }
    for mode in ("sum", "mul", "ave", "max", "concat", "dot", "cos"):
        table[f"merge_{mode}"] = "vector", lambda mode=mode: merged(mode)
    for mode in ("sum", "concat"):
        table[f"merge_{mode}_masked"] = "gappy", lambda mode=mode: half_masked(mode)
    for kind in ("SimpleRNN", "GRU", "LSTM"):
        for way in ("mem", "gpu"):
            table[f"{kind.lower()}_{way}"] = one("series", kind, 3, consume_less=way, dropout_W=0.3)
    for order in ("tf", "th"):
        ordered = {"dim_ordering": order}
        shape = (None, 9, 7, 3) if order == "tf" else (None, 3, 8, 5)
        layers = {
            "conv_2d": one("image", "Convolution2D", 3, 3, 2, activation="relu", **ordered),
            "conv_2d_same": one("image", "Convolution2D", 3, 3, 3, border_mode="same", **ordered),
            "conv_2d_even": one("image", "Convolution2D", 3, 2, 2, border_mode="same", **ordered),
            "conv_2d_strided": one("image", "Convolution2D", 3, 3, 3, border_mode="same", subsample=(2, 2), **ordered),
            "conv_3d": one("volume", "Convolution3D", 3, 2, 3, 2, **ordered),
            "atrous_2d": one("image", "AtrousConvolution2D", 3, 2, 2, atrous_rate=(2, 2), **ordered),
            "separable_2d": one("image", "SeparableConvolution2D", 3, 3, 2, depth_multiplier=2, **ordered),
            "transposed_2d": one("image", "Deconvolution2D", 3, 3, 2, shape, **ordered),
            "local_2d": one("image", "LocallyConnected2D", 2, 3, 2, **ordered),
            "conv_lstm": one("volume", "ConvLSTM2D", 2, 3, 3, border_mode="same", **ordered),
            "pool_2d": one("image", "MaxPooling2D", **ordered),
            "global_pool_2d": one("image", "GlobalAveragePooling2D", **ordered),
            "upsampling_2d": one("image", "UpSampling2D", **ordered),
            "padding_2d": one("image", "ZeroPadding2D", **ordered),
            "cropping_2d": one("image", "Cropping2D", ((1, 2), (0, 1)), **ordered),
        }
        table.update({f"{name}_{order}": probe for name, probe in layers.items()})
    table["transposed_2d_strided"] = one(
        "image", "Deconvolution2D", 3, 3, 3, (None, 14, 12, 3), subsample=(2, 2), border_mode="same"
    )
    table["transposed_2d_odd"] = one(
        "image", "Deconvolution2D", 3, 3, 3, (None, 13, 11, 3), subsample=(2, 2), border_mode="same"
    )
    return table


def later_probes(keras, L, one):
    def merged(kind, **settings):
        return lambda x: getattr(L, kind)(**settings)([L.Dense(4)(x), L.Dense(4)(x)])

    def half_masked(kind):
        return lambda x: L.GRU(2)(getattr(L, kind)()([L.Masking()(x), L.Masking(9.0)(L.Dense(4)(x))]))

    def seeded(x):
        return L.LSTM(3)(x, initial_state=L.LSTM(3, return_state=True)(x)[1:])

    def attended(layer):
        return lambda x: layer(x, L.Dense(4)(x))

    def regularized():
        start, penalty = keras.initializers.Orthogonal(), keras.regularizers.l2(0.1)
        limit = keras.constraints.MaxNorm()
        return L.Dense(3, kernel_initializer=start, activity_regularizer=penalty, kernel_constraint=limit)

    table = {
        "dense_options": ("vector", regularized),
        "conv_1d": one("series", "Conv1D", 3, 2, strides=2, padding="same"),
        "conv_1d_causal": one("series", "Conv1D", 3, 2, dilation_rate=2, padding="causal"),
        "conv_2d": one("image", "Conv2D", 3, (3, 2), activation="relu"),
        "conv_2d_same": one("image", "Conv2D", 3, 3, padding="same"),
        "conv_2d_even": one("image", "Conv2D", 3, 2, padding="same"),
        "conv_2d_strided": one("image", "Conv2D", 3, 3, strides=2, padding="same"),
        "conv_2d_dilated": one("image", "Conv2D", 3, 2, dilation_rate=2),
        "conv_2d_first": one("image", "Conv2D", 3, (3, 2), **FIRST),
        "conv_3d": one("volume", "Conv3D", 3, 2),
        "separable_1d": one("series", "SeparableConv1D", 3, 2),
        "separable_2d": one("image", "SeparableConv2D", 3, (3, 2), depth_multiplier=2),
        "depthwise_2d": one("image", "DepthwiseConv2D", (3, 2), depth_multiplier=2),
        "transposed_1d": one("series", "Conv1DTranspose", 3, 2, strides=2),
        "transposed_2d": one("image", "Conv2DTranspose", 3, (3, 2)),
        "transposed_2d_strided": one("image", "Conv2DTranspose", 3, 3, strides=2, padding="same"),
        "transposed_2d_padded": one("image", "Conv2DTranspose", 3, 3, strides=2, output_padding=1),
        "transposed_3d": one("volume", "Conv3DTranspose", 3, 2),
        "local_1d": one("series", "LocallyConnected1D", 3, 2),
        "local_2d": one("image", "LocallyConnected2D", 2, (3, 2)),
        "local_2d_first": one("image", "LocallyConnected2D", 2, (3, 2), **FIRST),
        "conv_lstm": one("volume", "ConvLSTM2D", 2, 3, padding="same"),
        "distributed_conv": ("volume", lambda: L.TimeDistributed(L.Conv2D(2, 2))),
        "pool_2d_first": one("image", "MaxPooling2D", **FIRST),
        "flatten_first": one("image", "Flatten", **FIRST),
        "upsampling_bilinear": one("image", "UpSampling2D", (2, 3), interpolation="bilinear"),
        "upsampling_bilinear_first": one("image", "UpSampling2D", interpolation="bilinear", **FIRST),
        "padding_2d_uneven": one("image", "ZeroPadding2D", ((1, 2), (0, 3))),
        "relu_capped": one("vector", "ReLU", max_value=1.0),
        "relu_leaky": one("vector", "ReLU", max_value=2.0, negative_slope=0.1, threshold=0.5),
        "softmax_axis": one("series", "Softmax", axis=1),
        "alpha_dropout": one("vector", "AlphaDropout", 0.5),
        "batch_norm_bare": one("image", "BatchNormalization", center=False, scale=False),
        "gru_reset_after": one("series", "GRU", 3, reset_after=True, recurrent_activation="sigmoid"),
        "gru_reset_before": one("series", "GRU", 3, reset_after=False, recurrent_activation="hard_sigmoid"),
        "lstm_implementation_2": one("series", "LSTM", 3, implementation=2, dropout=0.3, recurrent_dropout=0.3),
        "lstm_state": ("series", lambda: seeded),
        "cells": ("series", lambda: L.RNN([L.LSTMCell(3), L.GRUCell(2), L.SimpleRNNCell(2)])),
        "cell": ("series", lambda: L.RNN(L.GRUCell(2))),
        "cells_state": ("series", lambda: lambda x: L.RNN([L.GRUCell(2), L.GRUCell(2)], return_state=True)(x)[1]),
        "dot_normalized": ("vector", lambda: merged("Dot", axes=1, normalize=True)),
        "dot_steps": ("series", lambda: merged("Dot", axes=(1, 1))),
        "dot_image": ("image", lambda: merged("Dot", axes=3)),
        "layer_norm": one("series", "LayerNormalization"),
        "layer_norm_rms": one("series", "LayerNormalization", rms_scaling=True),
        "rms_norm": one("series", "RMSNormalization"),
        "group_norm": one("image", "GroupNormalization", 2),
        "unit_norm": one("vector", "UnitNormalization"),
        "normalization": one("vector", "Normalization", mean=1.0, variance=4.0),
        "rescaling": one("image", "Rescaling", 0.5, 1.0),
        "resizing": one("image", "Resizing", 5, 9),
        "center_crop": one("image", "CenterCrop", 4, 3),
        "random_crop": one("image", "RandomCrop", 4, 5),
        "random_crop_larger": one("image", "RandomCrop", 9, 5),
        "augmented": ("image", lambda: chain(L.RandomFlip(), L.RandomRotation(0.2), L.RandomZoom(0.2))),
        "attention": ("series", lambda: merged("Attention", use_scale=True)),
        "additive_attention": ("series", lambda: merged("AdditiveAttention")),
        "multi_head": ("series", lambda: attended(L.MultiHeadAttention(2, 3))),
        "multi_head_masked": ("gappy", lambda: chain(L.Masking(), attended(L.MultiHeadAttention(2, 3)))),
        "multi_head_dropout": ("gappy", lambda: chain(L.Masking(), attended(L.MultiHeadAttention(2, 3, dropout=0.1)))),
        "dropout_kept_on": ("vector", lambda: lambda x: L.Dropout(0.5)(x, training=True)),
        "attention_masked": ("gappy", lambda: chain(L.Masking(), merged("Attention"), L.GRU(2))),
        "softmax_axes": one("image", "Softmax", axis=[1, 2]),
        "einsum": one("vector", "EinsumDense", "ab,bc->ac", 3, bias_axes="c"),
        "operators": ("vector", lambda: lambda x: L.Dense(2)(x[:, 1:] * 2.0 + 1.0)),
    }
    for kind in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
        table[kind.lower()] = "vector", lambda kind=kind: merged(kind)
    for kind in ("Add", "Multiply", "Maximum", "Concatenate"):
        table[f"{kind.lower()}_masked"] = "gappy", lambda kind=kind: half_masked(kind)
    return table


def sequentials(keras):
    """Whole Sequential models, whose configs have had three layouts. Each gives its inputs and its layers."""
    L, Sequential = keras.layers, keras.models.Sequential

    def dense():
        return L.Dense(3, input_shape=(6,))

    def branches():
        left, right = Sequential([dense(), L.Activation("tanh")]), Sequential([L.GRU(2, input_shape=(5, 4))])
        return [L.Merge([left, right], mode="concat"), L.Dense(2)]

    def text():
        return [L.Embedding(9, 3, input_length=5), L.Bidirectional(L.LSTM(2)), L.Dense(2)]

    return {
        "sequential": (["vector"], lambda: [dense(), L.BatchNormalization(), L.Dropout(0.5), L.Dense(2)]),
        "sequential_text": (["tokens"], text),
        "sequential_nested": (["vector"], lambda: [Sequential([dense(), L.BatchNormalization()]), L.Dense(2)]),
        "sequential_wrapped": (["series"], lambda: [L.TimeDistributed(L.Dense(2), input_shape=(5, 4)), L.GRU(2)]),
        "sequential_merge": (["vector", "series"], branches),
    }


def sample(source):
    random = np.random.RandomState(zlib.crc32(source.encode()))
    if source == "tokens":
        return np.int32([[3, 0, 8, 1, 0], [0, 2, 5, 7, 4], [1, 2, 3, 4, 5]])
    values = random.normal(0, 1.5, (3, *SHAPES[source])).astype("float32")
    if source == "gappy":
        values[0, 3:] = values[1, 0] = values[1, 2] = 0
    return values


def randomize(keras, model):
    random = np.random.RandomState(0)
    for weight in model.weights:
        is_keras_3 = keras.__version__.startswith("3")
        old = weight.numpy() if is_keras_3 else keras.backend.get_value(weight)
        is_spread = any(word in (weight.name or "") for word in ("variance", "running_std"))
        new = random.uniform(0.5 if is_spread else -0.9, 0.9, old.shape).astype(old.dtype)
        if is_keras_3:
            weight.assign(new)
        else:
            keras.backend.set_value(weight, new)


def functional(keras, chosen):
    """One model with an output for each probe, under that probe's name."""
    sources = sorted({source for source, _ in chosen.values()})
    inputs = {
        source: keras.layers.Input(SHAPES[source], name=source, dtype=str(sample(source).dtype)) for source in sources
    }
    outputs = [
        keras.layers.Activation("linear", name=f"{name}_out")(make()(inputs[source]))
        for name, (source, make) in chosen.items()
    ]
    return keras.models.Model(list(inputs.values()), outputs), sources


def save_cudnn(keras, stem):
    """cuDNN layers run only on a GPU, so the answers come from the release's own loading of them into plain layers."""
    L = keras.layers

    def model_of(lstm, gru):
        makers = {
            "lstm": lambda: lstm(3),
            "gru": lambda: gru(3, **STEPS),
            "both_ways": lambda: chain(L.Bidirectional(lstm(2, **STEPS)), L.Bidirectional(gru(3))),
        }
        return functional(keras, {name: ("series", make) for name, make in makers.items()})[0]

    v1 = importlib.import_module("tensorflow").compat.v1
    options = v1.GraphOptions(place_pruned_graph=True)  # or a session refuses the ops that it will never run
    keras.backend.set_session(v1.Session(config=v1.ConfigProto(graph_options=options)))
    model = model_of(L.CuDNNLSTM, L.CuDNNGRU)
    plain = model_of(
        partial(L.LSTM, recurrent_activation="sigmoid"),
        partial(L.GRU, recurrent_activation="sigmoid", reset_after=True),
    )
    randomize(keras, model)
    model.save(f"{stem}.h5")
    plain.load_weights(f"{stem}.h5")
    save_answers(keras, plain, ["series"], stem)


def save(keras, model, sources, stem, formats):
    randomize(keras, model)
    save_answers(keras, model, sources, stem)
    for suffix in formats:
        try:
            if suffix == "json":
                Path(f"{stem}.json").write_text(model.to_json())
                model.save_weights(f"{stem}.weights.h5")
            else:
                model.save(f"{stem}.{suffix}")
        except Exception:
            Path(f"{stem}.{suffix}").unlink()  # or half a file would pass for a model
            raise


def save_answers(keras, model, sources, stem):
    """An .npz of the model's inputs (in0, in1...), its answers (out0, out1...) and their names."""
    feeds = [sample(source) for source in sources]
    given = feeds if len(feeds) > 1 else feeds[0]
    is_keras_3 = keras.__version__.startswith("3")
    answers = model(given, training=False) if is_keras_3 else model.predict_on_batch(given)
    answers = answers if isinstance(answers, list) else [answers]
    arrays = {f"in{index}": each for index, each in enumerate(feeds)}
    arrays.update({f"out{index}": np.asarray(each) for index, each in enumerate(answers)})
    arrays["names"] = np.array(getattr(model, "output_names", []), dtype=str)
    np.savez_compressed(f"{stem}.npz", **arrays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["keras", "tf.keras"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("probes", nargs="*", help="all of them, unless some are named")
    parser.add_argument("--pack", metavar="NAME", help="put the probes in one model of this name")
    parser.add_argument("--formats", default="h5", help="any of h5, keras and json, with commas between")
    options = parser.parse_args()
    keras = importlib.import_module("keras" if options.library == "keras" else "tensorflow.keras")
    if not hasattr(keras, "__version__"):
        keras.__version__ = "2"
    options.folder.mkdir(parents=True, exist_ok=True)
    table, whole, formats = probes(keras), sequentials(keras), options.formats.split(",")
    if options.pack:
        model, sources = functional(keras, {name: table[name] for name in options.probes})
        save(keras, model, sources, options.folder / options.pack, formats)
        return
    for name in options.probes or [*table, *whole, "cudnn"]:
        getattr(keras.backend, "clear_session", lambda: None)()
        try:
            if name == "cudnn":
                save_cudnn(keras, options.folder / name)
                continue
            if name in whole:
                model, sources = keras.models.Sequential(whole[name][1]()), whole[name][0]
                if keras.__version__.startswith("3"):  # a wrapper's input_shape does not build it
                    model(sample(sources[0]))
            else:
                model, sources = functional(keras, {name: table[name]})
            save(keras, model, sources, options.folder / name, formats)
        except Exception as error:  # most often, the layer is younger or older than the release
            print(f"{name}: not in this release: {error!r:.110}")


if __name__ == "__main__":
    main()
