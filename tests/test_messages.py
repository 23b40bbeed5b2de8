"""Messages say something, and say nothing untrue."""

import keras
import pytest

import tfserve_export
from tfserve_export import InputError
from tfserve_export.graph.execute import reason


def test_a_failure_without_a_message_is_named_by_its_place():
    with pytest.raises(StopIteration) as caught:
        next(iter([]))
    assert "StopIteration" in reason(caught.value)
    assert "next(iter([]))" in reason(caught.value)


def test_a_model_that_cannot_be_traced_names_the_kind_of_its_failure():
    class Picky(keras.Model):
        def call(self, x):
            if x.shape[0] is None:
                raise NotImplementedError
            return x

    with pytest.raises(InputError, match="NotImplementedError"):
        tfserve_export.export("input.shape=[3]", model=Picky())


def test_a_free_length_is_not_shown_as_that_of_an_example():
    ids = keras.Input([None], dtype="int32")
    with pytest.raises(InputError, match=r"\[\?,\?,4\]"):
        tfserve_export.export("output=top_k", model=keras.Model(ids, keras.layers.Embedding(9, 4)(ids)))
