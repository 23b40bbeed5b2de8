"""Lambda layers, whose functions come from the recipe, since nothing that a file stores may run."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.own_code import running
from tfserve_export.core.phrases import did_you_mean, listing
from tfserve_export.core.tensors import Shape
from tfserve_export.sources.formats.recipe.keras_2_imports import beside_keras_2
from tfserve_export.sources.formats.recipe.user_code import UserCode

_CLASS = "RestatedLambda"
_PLAIN_SETTINGS = ("name", "dtype", "trainable", "batch_input_shape", "input_dtype")
_IMPORT_PATH = re.compile(r"(?!x\b)[A-Za-z_]\w*([.:]\w+)*")
Function = Callable[..., Any]


@dataclass
class Restated:
    config: dict[str, Any]
    objects: dict[str, Any] = field(default_factory=dict)
    unstated: list[str] = field(default_factory=list)  # the layers that only stand in, so that the rest can be built


def restate_lambdas(
    keras: Any,
    config: dict[str, Any],
    stated: Mapping[str, str],
    code: UserCode,
    shapes: Mapping[str, Shape],
    *,
    trust: bool,
) -> Restated:
    """Put the recipe's functions in the place of the code that Lambda layers store.

    With `trust`, those that the recipe does not state stay as they are. `shapes` are known outputs, by layer.
    """
    result = Restated(copy.deepcopy(config))
    functions: dict[str, Function] = {}
    layers = [each for each in entries(result.config) if each["class_name"] == "Lambda"]
    names = [str(each["config"].get("name")) for each in layers]
    unknown = [name for name in stated if name not in names]
    if unknown:
        hint = did_you_mean(unknown[0], names) or f" Its Lambda layers: {listing(names, 20)}."
        raise InputError(f"model.lambdas: the model has no Lambda layer {unknown[0]}.{hint}")
    for layer, name in zip(layers, names, strict=True):
        settings = layer["config"]
        function = _stated(keras, name, stated[name], code) if name in stated else _named(settings, code)
        if function is None and trust:
            continue
        arguments = settings.get("arguments") or {}
        if function is None:
            result.unstated.append(name)
            function, arguments = _stand_in(shapes.get(name) or _saved_output_shape(layer, result.config)), {}
        elif settings.get("mask"):
            raise InputError(f"The Lambda layer {name} has a mask function too. Write it as a layer, in model.code.")
        key = str(len(functions))
        functions[key] = function
        layer.update(class_name=_CLASS, **({"module": None, "registered_name": _CLASS} if "module" in layer else {}))
        layer["config"] = {each: settings[each] for each in _PLAIN_SETTINGS if each in settings}
        layer["config"] |= {"function_key": key, "arguments": arguments}
        if keras.__name__ == "keras" and name not in result.unstated:
            shape = _stated_shape(settings)
            if shape:  # or Keras 3 calls the function to find out, with no mask
                layer["config"]["output_shape"] = list(shape)
    result.objects = {_CLASS: _restating_class(keras, functions)}
    return result


def entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every saved object in a config, outermost first. How it was compiled is never built, so that is left out."""
    if isinstance(config, dict) and "class_name" in config:
        yield config
    if isinstance(config, dict):
        for key, part in config.items():
            if key != "compile_config":
                yield from entries(part)
    elif isinstance(config, list):
        for part in config:
            yield from entries(part)


def _restating_class(keras: Any, functions: Mapping[str, Function]) -> type:
    class RestatedLambda:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            settings = {name: each for name, each in config.items() if name not in ("function_key", "input_dtype")}
            if keras.__name__ == "keras":
                settings.pop("batch_input_shape", None)  # its legacy loader has put an input layer in front
            if "output_shape" in settings:
                settings["output_shape"] = tuple(settings["output_shape"])
            policy = settings.get("dtype")
            if isinstance(policy, dict):
                settings["dtype"] = policy["config"]["name"]
            return keras.layers.Lambda(functions[config["function_key"]], **settings)

    return RestatedLambda


def _named(settings: dict[str, Any], code: UserCode) -> Function | None:
    """A function that the file knows only by its name, where `model.code` has one of that name."""
    saved = settings.get("function")
    if isinstance(saved, dict) and saved.get("class_name") == "function":
        return code.find(str(saved.get("config")), saved.get("module"))
    return code.find(saved, None) if isinstance(saved, str) and settings.get("function_type") == "function" else None


def _stated(keras: Any, name: str, text: str, code: UserCode) -> Function:
    key, text = f"model.lambdas.{name}", text.strip()
    known = usual_names(keras) | {module.__name__: module for module in code.modules} | code.by_name
    if _IMPORT_PATH.fullmatch(text) and (":" in text or text.partition(".")[0] not in known):
        return code.resolved(key, text)
    with running(key):
        expression = compile(text, "<recipe>", "eval")

    def function(x: Any, mask: Any = None, training: Any = None, **arguments: Any) -> Any:
        from_keras = {"mask": mask, "training": training}
        with running(f"{key}: {text}"):
            result = eval(expression, from_keras | known | arguments | {"x": x})  # the user's own words
            if not callable(result):
                return result
            taken = _parameters(result)
            return result(x, **arguments, **{name: each for name, each in from_keras.items() if name in taken})

    return function


def usual_names(keras: Any) -> dict[str, Any]:
    """The modules that a Lambda's function may use without importing them, as they were beside that Keras."""
    if keras.__name__ == "keras":
        return {"tf": tf, "np": np, "keras": keras, "K": tf.keras.backend, "ops": keras.ops}
    then = {"tf": "tensorflow", "keras": "keras", "ops": "keras.ops"}
    return {"np": np, "K": keras.backend} | {name: beside_keras_2(module) for name, module in then.items()}


def _parameters(function: Function) -> list[str]:
    """Those after the input. Keras gives a function its mask only where it names one."""
    try:
        return list(inspect.signature(function).parameters)[1:]
    except ValueError:  # a built-in that does not say
        return []


def _stand_in(shape: Shape | None) -> Function:
    """Zeros of the shape that the layer gave, which is taken to be that of its input where nothing tells."""

    def zeros(x: Any) -> tf.Tensor:
        first = tf.nest.flatten(x)[0]
        if shape is None:
            return tf.zeros_like(first, tf.float32)
        sizes = [tf.shape(first)[axis] if size is None else size for axis, size in enumerate((None, *shape))]
        return tf.zeros(sizes)

    return zeros


def _stated_shape(settings: dict[str, Any]) -> Shape | None:
    stated = settings.get("output_shape")
    if isinstance(stated, dict) and stated.get("class_name") == "__tuple__":
        stated = stated["config"]["value"]
    is_plain = isinstance(stated, list | tuple) and all(isinstance(each, int | None) for each in stated)
    return tuple(stated or ()) if is_plain else None


def _saved_output_shape(layer: dict[str, Any], config: dict[str, Any]) -> Shape | None:
    """A layer's output shape, as it states that itself or as newer files record it for the next layer."""
    stated = _stated_shape(layer["config"])
    if stated is not None:
        return stated
    for entry in entries(config):
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        if entry["class_name"] == "__keras_tensor__" and settings["keras_history"][0] == layer["config"].get("name"):
            return tuple(settings["shape"][1:])
        if entry["class_name"] == "Sequential" and any(each is layer for each in settings.get("layers", [])[:-1]):
            following = settings["layers"][settings["layers"].index(layer) + 1]
            shape = (following.get("build_config") or {}).get("input_shape")
            if shape:
                return tuple(shape[1:])
    return None
