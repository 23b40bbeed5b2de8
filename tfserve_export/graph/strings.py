"""Made-up strings that a graph's parsers and decoders accept."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.graph.analysis.parsers import first_parser, parsed_features
from tfserve_export.graph.analysis.sizing import Sizes
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.nodes import attr

PLAIN_WORDS = (b"the", b"a", b"good", b"bad", b"one", b"two", b"red", b"cat")
_IMAGE_DECODERS = {"DecodeJpeg", "DecodePng", "DecodeImage", "DecodeAndCropJpeg"}
_SAMPLE_RATE = 16_000


def made_up_pixels(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Blotches of colour with a little noise, which is closer to a photograph than noise alone."""
    colours = rng.uniform(0, 255, (*rng.integers(2, 9, 2), 3)).astype("float32")
    blotches = tf.image.resize(colours, (height, width)).numpy()
    return (blotches + 8 * rng.standard_normal((height, width, 1), "float32")).clip(0, 255).astype("uint8")


def made_up_jpeg(rng: np.random.Generator, height: int, width: int) -> bytes:
    return tf.io.encode_jpeg(made_up_pixels(rng, height, width)).numpy()


@dataclass(frozen=True)
class StringMaker:
    graph: Graph
    rng: np.random.Generator
    numbers: Callable[[tf.DType, tuple[int, ...]], np.ndarray]
    sizes: Sizes  # of an image; the second is also that of raw data
    words: Sequence[bytes] = PLAIN_WORDS
    length: int | None = None  # of a text, or of a feature of any length

    def for_input(self, tensor: str, shape: tuple[int, ...]) -> np.ndarray:
        downstream = list(self.graph.with_bodies(self.graph.descendants([tensor])))
        return np.array([self._string(downstream) for _ in range(math.prod(shape))], object).reshape(shape)

    def _string(self, downstream: list[NodeDef]) -> bytes:
        ops = {node.op: node for node in downstream}
        parser = first_parser(downstream)
        if parser:
            return self._example(parser, [node for node in downstream if "Example" not in node.op])
        if "DecodeBase64" in ops:
            return base64.urlsafe_b64encode(self._string([node for node in downstream if node.op != "DecodeBase64"]))
        if ops.keys() & _IMAGE_DECODERS:
            return made_up_jpeg(self.rng, *self.sizes)
        if "DecodeRaw" in ops:
            return self.numbers(tf.as_dtype(attr(ops["DecodeRaw"], "out_type").type), self.sizes[1:]).tobytes()
        if "DecodeWav" in ops:
            return self._tone()
        csv = ops.get("DecodeCSV")
        if csv:
            fields = self.numbers(tf.int32, (len(attr(csv, "OUT_TYPE").list.type),))
            return attr(csv, "field_delim").s.join(b"%d" % field for field in fields)
        if "StringToNumber" in ops:
            return b"%d" % self.numbers(tf.int32, (1,))[0]
        is_text = any("Split" in op or "Tokenize" in op for op in ops)
        count = (3 if self.length is None else self.length) if is_text else 1
        return b" ".join(self.words[index] for index in self.rng.integers(len(self.words), size=count))

    def _tone(self) -> bytes:
        wave = np.sin(np.arange(_SAMPLE_RATE) * self.rng.uniform(0.05, 1))
        samples = wave * self.rng.uniform(0.1, 0.9, _SAMPLE_RATE)
        return tf.audio.encode_wav(samples.astype("float32")[:, np.newaxis], _SAMPLE_RATE).numpy()

    def _example(self, parser: NodeDef, downstream: list[NodeDef]) -> bytes:
        """A tf.Example with each feature that `parser` asks for."""
        any_length = 1 if self.length is None else self.length
        example = tf.train.Example()
        for each in parsed_features(self.graph, parser):
            count = any_length if each.shape is None else math.prod(size or 1 for size in each.shape)
            feature, dtype = example.features.feature[each.name], each.dtype
            if dtype == tf.string:
                feature.bytes_list.value.extend(self._string(downstream) for _ in range(count))
            else:
                values = feature.float_list if dtype == tf.float32 else feature.int64_list
                values.value.extend(self.numbers(dtype, (count,)))
        return example.SerializeToString()
