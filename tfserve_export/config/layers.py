"""The layers of `model.layers`."""

from typing import Annotated, Literal

from pydantic import Field

from tfserve_export.config.base import BareType, Count, Pair, Section

Role = Literal["kernel", "depthwise_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"]
Function = Literal[
    "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "tanh", "sigmoid", "softplus", "softmax"
]
Padding = Literal["same", "valid"]


class Weighted(Section):
    name: str | None = None
    variables: dict[Role, str] = {}
    activation: Function | None = None


class Sliding(Weighted):
    kernel: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = "same"
    bias: bool = True


class Conv(Sliding):
    type: Literal["conv"]
    filters: Count


class Depthwise(Sliding):
    type: Literal["depthwise"]
    multiplier: Count = 1


class Dense(Weighted):
    type: Literal["dense"]
    units: Count
    bias: bool = True


class BatchNorm(Weighted):
    type: Literal["batch_norm"]
    epsilon: Annotated[float, Field(ge=0)] = 1e-3
    scale: bool = True
    center: bool = True


class Pool(Section):
    type: Literal["max_pool", "avg_pool"]
    size: Pair = (2, 2)
    stride: Pair | None = None
    padding: Padding = "valid"


class Lrn(Section):
    type: Literal["lrn"]
    radius: Count = 5
    bias: float = 1
    alpha: float = 1
    beta: float = 0.5


class Activation(Section):
    type: Function
    alpha: float = 0.2  # the slope of leaky_relu


class Dropout(Section):
    type: Literal["dropout"]
    rate: float | None = None  # ignored, as dropout does nothing at inference


class Collapse(Section):
    type: Literal["flatten", "global_avg_pool", "global_max_pool"]


class Residual(Section):
    type: Literal["residual"]
    layers: tuple["Layer", ...]
    shortcut: tuple["Layer", ...] = ()
    activation: Function | None = None


Layer = Annotated[
    Conv | Depthwise | Dense | BatchNorm | Pool | Lrn | Activation | Dropout | Collapse | Residual,
    Field(discriminator="type"),
    BareType,
]
Residual.model_rebuild()
