"""Explain every way in which a model does not fit its checkpoint."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfserve_export.config.inputs import ImageSettings, InputSection
from tfserve_export.config.model import RestoreSection
from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing, shape_text, yaml_text
from tfserve_export.core.tensors import Shape
from tfserve_export.graph.analysis.sizing import reshaped_batch_sizes
from tfserve_export.graph.network import Network
from tfserve_export.sources.source import Source

_SEARCH_RADIUS = 40  # pixels around the estimated image size; a little over the total stride of common networks


@dataclass(frozen=True)
class ModelVariable:
    """A variable of the model."""

    node: str
    label: str  # what people call it
    own_name: str  # what it would be saved as
    name: str  # what to look for in the checkpoint, after renames
    shape: Shape | None
    dtype: Any
    part: str
    is_trainable: bool


def diagnosis(
    variables: list[ModelVariable],
    keys: dict[str, str | None],
    source: Source,
    network: Network,
    policy: RestoreSection,
    given: InputSection,
) -> list[str]:
    """Lines for an error message; none where everything fits."""
    explainer = _Explainer(variables=variables, source=source, network=network, policy=policy, given=given)
    lines = []
    for variable in variables:
        key = keys[variable.node]
        if key is None:
            lines.append(f"  - {explainer.missing(variable)}")
        found = explainer.saved.get(key or variable.name)
        if found is not None and not tf.TensorShape(variable.shape).is_compatible_with(found):
            lines.append(
                f"  - {variable.label} is {shape_text(variable.shape)} in the model but {shape_text(found)} in the "
                f"checkpoint. {explainer.misshapen(variable, found)}"
            )
    return lines + ([explainer.scope_advice] if lines and explainer.scope_advice else [])


class _Explainer:
    """Says why a variable is missing from the checkpoint, or has another shape there."""

    def __init__(
        self,
        variables: list[ModelVariable],
        source: Source,
        network: Network,
        policy: RestoreSection,
        given: InputSection,
    ) -> None:
        assert source.store
        self.saved = source.store.names()
        self._variables, self._source, self._network = variables, source, network
        self._policy, self._given = policy, given
        self._kernels = [each for each in variables if len(each.shape or ()) > 1]
        self._absent = [each.name for each in variables if each.name not in self.saved]
        taken = {source.store.key(each.name) for each in variables}
        self._spare = [key for key in source.store.model_keys() if key not in taken]
        self.scope_advice = self._scope_advice()

    def missing(self, variable: ModelVariable) -> str:
        shadow = variable.name + self._policy.ema_suffix
        if variable.name in self.saved:
            return (
                f"{variable.label} has no EMA shadow ({shadow}), which restore.ema=require demands. "
                "restore.ema=auto takes its raw value."
            )
        if shadow in self.saved:
            return (
                f"{variable.label} was saved only as its EMA shadow, which restore.ema=never rules out. "
                "Use restore.ema=auto."
            )
        problem = f"{variable.name} {shape_text(variable.shape)} is not in the checkpoint."
        if self.scope_advice:
            return problem
        fitting = [key for key in self._spare if self.saved[key] == variable.shape]
        if not fitting:
            return f"{problem} Nothing unused there has that shape: is this the right checkpoint?"
        # Without a similar name, go by order: unnamed variables are numbered as they were made.
        (guess,) = difflib.get_close_matches(variable.name, fitting, n=1, cutoff=0.7) or fitting[:1]
        self._spare.remove(guess)
        rename = yaml_text({variable.own_name: guess})
        return f"{problem} Of the same shape: {listing(fitting, 3)}. Try restore.rename: {rename}"

    def misshapen(self, variable: ModelVariable, found: Shape) -> str:
        shape = variable.shape or ()
        differing = [axis for axis in range(-len(shape), 0) if len(found) == len(shape) and shape[axis] != found[axis]]
        if len(shape) == 2 and shape == found[::-1]:
            return "The matrix is transposed."
        if not differing:
            return "The ranks differ, so this is another kind of layer."
        if differing[0] < -2:
            return f"The kernel size differs: the checkpoint's is {found[0]}x{found[1]}."
        causes = []
        if -2 in differing:
            causes.append(self._inputs_differ(variable, shape[-2] or 1, found[-2] or 1))
        if -1 in differing:
            causes.append(self._outputs_differ(variable, found[-1] or 1))
        return " ".join(causes)

    def _outputs_differ(self, variable: ModelVariable, theirs: int) -> str:
        if self._kernels and self._variables.index(variable) >= self._variables.index(self._kernels[-1]):
            return (
                f"The checkpoint has {theirs} classes (outputs): set the last layer's size, and the labels, to match."
            )
        return f"The checkpoint has {theirs} units or filters in this layer: set it to match."

    def _has_other_width(self, kernel: ModelVariable) -> bool:
        saved = self.saved.get(kernel.name)
        return bool(saved and kernel.shape and saved[-1] != kernel.shape[-1])

    def _inputs_differ(self, variable: ModelVariable, ours: int, theirs: int) -> str:
        given, position = self._given, self._kernels.index(variable)
        factor, remainder = divmod(max(ours, theirs), min(ours, theirs))
        if not remainder and factor in reshaped_batch_sizes(self._network):
            return (
                f"{ours} against {theirs} is a factor of {factor}, and the model reshapes to a batch size of {factor}. "
                f"Flatten with -1 as the first dimension, or set model.batch={factor}."
            )
        if position and self._has_other_width(self._kernels[position - 1]):
            return "This follows from the layer before."
        if len(variable.shape or ()) == 4 and not position:
            return f"The model was trained on {theirs} channels: set input.channels={theirs}."
        image_size = given.image_size if isinstance(given, ImageSettings) else None
        sizes = self._fitting_sizes(variable, image_size, theirs / ours) if image_size else []
        if sizes:
            span = f" (so does any from {sizes[0]} to {sizes[-1]}; use the one from training)" if len(sizes) > 1 else ""
            roundest = max(sizes, key=lambda size: size & -size)
            return f"The image size differs from training: input.image_size={roundest} fits{span}."
        if not position and not image_size:
            return f"The model was trained on {theirs} features, not {ours}: set {given.size_key} to match."
        if not remainder:
            return (
                f"{ours} against {theirs} is a factor of {factor}: "
                "look for a missing flatten or pooling layer, or a batch size baked into a reshape."
            )
        return "The layers before it give another size: check their strides and padding."

    def _fitting_sizes(self, variable: ModelVariable, size: tuple[int, int], ratio: float) -> list[int]:
        estimate = round(math.sqrt(size[0] * size[1] * ratio))
        shapes_at = self._source.variables.shapes_at
        saved = self.saved.get(variable.name) or self.saved.get(variable.name + self._policy.ema_suffix)

        def fits(side: int) -> bool:
            try:
                return shapes_at is not None and shapes_at(side).get(variable.node) == saved
            except InputError:  # too small for the layers
                return False

        nearby = range(max(estimate - _SEARCH_RADIUS, 1), estimate + _SEARCH_RADIUS)
        low = high = next(filter(fits, sorted(nearby, key=lambda side: abs(side - estimate))), 0)
        if not low:
            return []
        while low - 1 in nearby and fits(low - 1):
            low -= 1
        while high + 1 in nearby and fits(high + 1):
            high += 1
        return list(range(low, high + 1))

    def _scope_advice(self) -> str:
        """Where one scope, added or removed, accounts for most of the missing names."""
        prefix = self._policy.prefix
        bare = [name.removeprefix(prefix) for name in self._absent]
        if self._usual(prefix for name in bare if name in self.saved):
            return f"The checkpoint has them without {prefix} in front: remove restore.prefix."
        scope = self._usual(_scope_of(name, absent) for absent in bare for name in self.saved)
        if scope:
            return f"The checkpoint has them under the scope prefix {scope}: set restore.prefix={scope}"
        scope = self._usual(_scope_of(absent, name) for absent in self._absent for name in self.saved)
        if scope:
            rename = yaml_text({scope: ""})
            return f"The checkpoint has them without the scope prefix {scope}: set restore.rename: {rename}"
        return ""

    def _usual(self, scopes: Iterable[str]) -> str:
        commonest = Counter(filter(None, scopes)).most_common(1)
        return next((scope for scope, count in commonest if 2 * count > len(self._absent)), "")


def _scope_of(name: str, ending: str) -> str:
    return name.removesuffix(ending) if name.endswith(f"/{ending}") else ""
