"""Call a Keras model or a tf.Module for inference, eagerly or under a trace, on plain tensors with names."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import tensorflow as tf

from tfserve_export.core.errors import InputError
from tfserve_export.core.tensors import LENGTHS, Spec
from tfserve_export.graph.build import Tensors
from tfserve_export.graph.nodes import as_shape
from tfserve_export.sources.formats.keras.rebuild import library_of


@dataclass(frozen=True)
class Called:
    outputs: Tensors
    by_layer: dict[str, list[tf.Tensor]]  # the first output of each call of each layer; LAYER:N for one of several
    uneven: list[str]  # the outputs that were ragged or sparse


@dataclass(frozen=True)
class Caller:
    function: Callable[..., Any]  # takes the model's inputs, in order
    own_specs: dict[str, Spec]
    layers: Sequence[Any] = ()
    output_names: Sequence[str] = ()
    ragged: Sequence[str] = ()  # the inputs that the model takes as ragged tensors
    sparse: Sequence[str] = ()
    takes_lengths: bool = True  # otherwise a ragged input gets the dense tensor, padding and all
    model_name: str = "model"
    flatten: Callable[[Any], list[Any]] = tf.nest.flatten  # in the order of `output_names`

    @property
    def specs(self) -> dict[str, Spec]:
        if not self.ragged or not self.takes_lengths:
            return self.own_specs
        specs = self.own_specs | {name + LENGTHS: Spec("int32", (None,)) for name in self.ragged}
        # Ragged rows are served one by one, and a recurrent layer takes an empty one only at a known batch size.
        return {name: _of_one_row(spec) for name, spec in specs.items()}

    def call(self, inputs: Tensors) -> Called:
        with _recording(self.layers, self.flatten) as by_layer:
            result = self.function(*(self._as_taken(name, inputs) for name in self.own_specs))
        outputs = self._named(result)
        uneven = [name for name, each in outputs.items() if isinstance(each, tf.RaggedTensor | tf.SparseTensor)]
        return Called({name: _dense(name, each) for name, each in outputs.items()}, by_layer, uneven)

    def _as_taken(self, name: str, inputs: Tensors) -> Any:
        if name in self.ragged and self.takes_lengths:
            return tf.RaggedTensor.from_tensor(inputs[name], tf.cast(inputs[name + LENGTHS], tf.int64))
        return tf.sparse.from_dense(inputs[name]) if name in self.sparse else inputs[name]

    def _named(self, result: Any) -> dict[str, Any]:
        if isinstance(result, Mapping) and not any(map(tf.nest.is_nested, result.values())):
            places = {id(each): place for place, each in enumerate(self.flatten(result))}
            in_order = sorted(result, key=lambda name: places[id(result[name])])
            return {str(name): result[name] for name in in_order}
        outputs, names = self.flatten(result), list(self.output_names)
        if len(set(names)) != len(outputs):
            names = [f"output_{index}" for index in range(len(outputs))]
        return dict(zip(names, outputs, strict=True))


def keras_caller(model: Any, config: Mapping[str, Any], given: Mapping[str, Spec], *, takes_lengths: bool) -> Caller:
    """Work out how to call a Keras model on named tensors.

    `given` are the inputs that the recipe states, which count where the model states none.
    """
    flatten = _flatten_of(model)
    tensors = getattr(model, "inputs", None)
    if not tensors:  # a subclass, which knows at most the shapes that built it
        specs = dict(given) or _built_with(config.get("build_config") or model.get_build_config() or {})
        return Caller(
            lambda *inputs: _predicted(model, _one_or_named(specs, inputs)),
            specs,
            model.layers,
            ["output"],
            flatten=flatten,
        )
    names = getattr(model, "input_names", None) or _input_layers(config)
    by_name = dict(zip(names or [each.name.partition(":")[0] for each in tensors], tensors, strict=True))

    def call(*inputs: Any) -> Any:
        if len(inputs) == 1 and not isinstance(getattr(model, "input", None), dict):
            return _predicted(model, inputs[0])
        fed = dict(zip(map(id, tensors), inputs, strict=True))  # by identity, as libraries order a dict differently
        return _predicted(model, tf.nest.map_structure(lambda each: fed[id(each)], model.input))

    def of_kind(kind: str) -> list[str]:
        has_kind = (
            getattr(each, kind, None) is True or type(each).__name__.lower().startswith(kind) for each in tensors
        )
        return [name for name, has in zip(by_name, has_kind, strict=True) if has]

    return Caller(
        call,
        {name: Spec(tf.as_dtype(each.dtype).name, as_shape(each.shape)) for name, each in by_name.items()},
        model.layers,
        _saved_output_names(config) or getattr(model, "output_names", None) or [model.layers[-1].name],
        ragged=of_kind("ragged"),
        sparse=of_kind("sparse"),
        takes_lengths=takes_lengths,
        model_name=model.name,
        flatten=flatten,
    )


def task_caller(task: Any) -> Caller | None:
    """For a KerasHub task, whose `predict` runs its preprocessor first. None for any other model."""
    preprocessor = getattr(task, "preprocessor", None)
    if preprocessor is None or not hasattr(task, "preprocess_samples"):
        return None
    if getattr(preprocessor, "tokenizer", None) is not None and len(task.inputs) > 1:
        specs = {"text": Spec("string", (None,))}
    elif getattr(preprocessor, "image_converter", None) is not None:
        specs = {"images": Spec("float32", (None, None, None, task.inputs[0].shape[-1]))}
    else:
        raise InputError(
            f"The model's {type(preprocessor).__name__} takes neither one text nor one image, so it cannot be served. "
            "Save the model with preprocessor=None, and send what that would give."
        )

    def call(raw: tf.Tensor) -> Any:
        prepared = task.preprocess_samples(raw)
        return _predicted(task, prepared[0] if isinstance(prepared, tuple) else prepared)

    return Caller(call, specs, task.layers, task.output_names, model_name=task.name, flatten=_flatten_of(task))


def _predicted(model: Any, inputs: Any) -> Any:
    """What `predict` gives for one batch, which a model may define in a `predict_step` of its own."""
    if model.predict_step.__module__.partition(".")[0] in ("keras", "tf_keras"):
        return model(inputs, training=False)
    return model.predict_step((tuple(inputs),) if isinstance(inputs, list | tuple) else inputs)


def _flatten_of(model: Any) -> Callable[[Any], list[Any]]:
    """Keras 3 keeps the order of an OrderedDict, which tf.nest and Keras 2 sort."""
    flatten: Callable[[Any], list[Any]] = getattr(library_of(model), "tree", tf.nest).flatten
    return flatten


def _saved_output_names(config: Mapping[str, Any]) -> list[str]:
    """Early Keras 3 saved an op without its name, so loading gives it a new one, or that of another op."""
    settings = config.get("config")
    outputs = settings.get("output_layers") if isinstance(settings, dict) else None
    if isinstance(outputs, list) and all(isinstance(each, list) and isinstance(each[0], str) for each in outputs):
        names = [each[0] for each in outputs]
        return names if len(set(names)) == len(names) else []
    return []


def module_caller(module: Any, given: Mapping[str, Spec]) -> Caller:
    """Work out how to call a tf.Module on named tensors.

    By `input.shape` if it is set, else by its serving signature or its one tf.function with an input signature.
    """
    if given and callable(module):
        return Caller(lambda *inputs: module(_one_or_named(given, inputs)), dict(given), output_names=["output"])
    signature = getattr(module, "signatures", {}).get("serving_default")
    if signature:
        specs = {name: _spec(each) for name, each in signature.structured_input_signature[1].items()}
        return Caller(lambda *inputs: signature(**dict(zip(specs, inputs, strict=True))), specs)
    methods = {name: getattr(module, name, None) for name in dir(module) if name == "__call__" or name[0] != "_"}
    typed = {name: each for name, each in methods.items() if getattr(each, "input_signature", None)}
    function = typed.get("__call__") or (next(iter(typed.values())) if len(typed) == 1 else None)
    if function is None:
        raise InputError(
            "The model does not say what it takes. Set input.shape, or give it one tf.function with an input_signature."
        )
    structure = function.get_concrete_function().structured_input_signature[0]
    specs = {each.name or f"input_{index}": _spec(each) for index, each in enumerate(tf.nest.flatten(structure))}
    return Caller(
        lambda *inputs: function(*tf.nest.pack_sequence_as(structure, inputs)), specs, output_names=["output"]
    )


def _spec(tensor: tf.TensorSpec) -> Spec:
    return Spec(tensor.dtype.name, as_shape(tensor.shape))


def _of_one_row(spec: Spec) -> Spec:
    return Spec(spec.dtype, (1, *spec.shape[1:])) if spec.shape else spec


def _one_or_named(specs: Mapping[str, Spec], inputs: Sequence[tf.Tensor]) -> Any:
    return inputs[0] if len(inputs) == 1 else dict(zip(specs, inputs, strict=True))


def _built_with(build: Mapping[str, Any]) -> dict[str, Spec]:
    shapes = build.get("input_shape")
    shapes = shapes if isinstance(shapes, Mapping) else {"x": shapes}
    if not all(shape and all(isinstance(size, int | None) for size in shape) for shape in shapes.values()):
        raise InputError(
            "The model does not say what it takes. Set input.shape, and input.dtype unless that is float32."
        )
    return {name: Spec("float32", (None, *shape[1:])) for name, shape in shapes.items()}


def _input_layers(config: Mapping[str, Any]) -> list[str]:
    """The saved names of a Sequential model's input, which Keras 3 does not keep."""
    settings = config["config"] if config.get("class_name") == "Sequential" else {}
    layers = settings.get("layers", []) if isinstance(settings, dict) else settings
    return [layer["config"]["name"] for layer in layers if layer["class_name"] == "InputLayer"]


def _dense(name: str, output: Any) -> tf.Tensor:
    if isinstance(output, tf.RaggedTensor):
        if output.ragged_rank > 1:
            raise InputError(f"The output {name} is ragged in several axes, which one list of lengths cannot describe.")
        return output.to_tensor()
    return tf.sparse.to_dense(tf.sparse.reorder(output)) if isinstance(output, tf.SparseTensor) else output


@contextmanager
def _recording(layers: Sequence[Any], flatten: Callable[[Any], list[Any]]) -> Iterator[dict[str, list[tf.Tensor]]]:
    """Note what each layer gives, so that recipes can name the layer. Afterwards the layers are as they were."""
    by_layer: dict[str, list[tf.Tensor]] = defaultdict(list)

    def recorded(call: Callable[..., Any], name: str) -> Callable[..., Any]:
        @wraps(call)
        def call_and_record(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            outputs = flatten(result)
            if outputs and isinstance(outputs[0], tf.Tensor):
                by_layer[name].append(outputs[0])
            if len(outputs) > 1:
                for place, output in enumerate(outputs):
                    if isinstance(output, tf.Tensor):
                        by_layer[f"{name}:{place}"].append(output)
            return result

        return call_and_record

    with ExitStack() as patches:
        for layer in layers:
            own = vars(layer)
            patches.callback(own.update, {"call": own["call"]} if "call" in own else {})
            patches.callback(own.pop, "call")
            own["call"] = recorded(layer.call, layer.name)
        yield by_layer
