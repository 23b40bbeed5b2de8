"""The layer list once more, in plain NumPy and double precision, inventing its weights as it goes."""

import numpy as np

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.2 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def windows(x, size, stride, padding, dilation=1):
    """[rows, height, width, channels, kernel height, kernel width], with NaN for padding."""
    reach = [(each - 1) * dilation + 1 for each in size]
    if padding == "same":
        missing = [
            max((-(-side // stride) - 1) * stride + span - side, 0)
            for side, span in zip(x.shape[1:3], reach, strict=True)
        ]
        x = np.pad(x, [(0, 0), *((each // 2, each - each // 2) for each in missing), (0, 0)], constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]


class Reference:
    def __init__(self, rng):
        self.rng, self.weights, self.counts = rng, {}, {}

    def stack(self, layers, x):
        for layer in layers:
            x = getattr(self, layer["type"])(layer, x)
            x = ACTIVATIONS[layer["activation"]](x) if layer.get("activation") else x
        return x

    def scope(self, base):
        count = self.counts[base] = self.counts.get(base, -1) + 1

        def weight(role, *shape):
            value = self.rng.uniform(0.2, 1, shape) if role == "moving_variance" else self.rng.uniform(-1, 1, shape)
            self.weights[f"{base}_{count}/{role}" if count else f"{base}/{role}"] = value = value.astype("float32")
            return value

        return weight

    def patches(self, layer, x):
        return np.nan_to_num(
            windows(x, layer["kernel"], layer.get("stride", 1), layer.get("padding", "same"), layer.get("dilation", 1))
        )

    def biased(self, layer, weight, x):
        return x + weight("bias", x.shape[-1]) if layer.get("bias", True) else x

    def conv(self, layer, x):
        weight = self.scope("conv2d")
        kernel = weight("kernel", *layer["kernel"], x.shape[3], layer["filters"])
        return self.biased(layer, weight, np.einsum("nhwcij,ijco->nhwo", self.patches(layer, x), kernel))

    def depthwise(self, layer, x):
        weight = self.scope("depthwise_conv2d")
        kernel = weight("depthwise_kernel", *layer["kernel"], x.shape[3], layer.get("multiplier", 1))
        y = np.einsum("nhwcij,ijcm->nhwcm", self.patches(layer, x), kernel)
        return self.biased(layer, weight, y.reshape(*y.shape[:3], -1))

    def dense(self, layer, x):
        weight = self.scope("dense")
        return self.biased(layer, weight, x @ weight("kernel", x.shape[1], layer["units"]))

    def batch_norm(self, layer, x):
        weight, depth = self.scope("batch_normalization"), x.shape[-1]
        y = (x - weight("moving_mean", depth)) / np.sqrt(weight("moving_variance", depth) + 1e-3)
        return y * (weight("gamma", depth) if layer["scale"] else 1) + (weight("beta", depth) if layer["center"] else 0)

    def lrn(self, layer, x):
        radius = layer["radius"]
        sums = np.stack(
            [np.square(x[..., max(at - radius, 0) : at + radius + 1]).sum(-1) for at in range(x.shape[3])], -1
        )
        return x / (1 + layer["alpha"] * sums) ** layer["beta"]

    def max_pool(self, layer, x):
        return np.nanmax(windows(x, layer["size"], layer["stride"], layer["padding"]), (4, 5))

    def avg_pool(self, layer, x):
        return np.nanmean(windows(x, layer["size"], layer["stride"], layer["padding"]), (4, 5))

    def residual(self, layer, x):
        return self.stack(layer["layers"], x) + self.stack(layer["shortcut"], x)

    def dropout(self, _, x):
        return x

    def flatten(self, _, x):
        return x.reshape(len(x), -1)

    def global_avg_pool(self, _, x):
        return x.mean((1, 2))

    def global_max_pool(self, _, x):
        return x.max((1, 2))
