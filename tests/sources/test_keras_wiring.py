"""A config that was edited by hand, and on which Keras would wait for ever or give a false cause."""

import json

import h5py
import keras
import pytest
import tf_keras

from tfserve_export import InputError


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize(("reads", "cause"), [("last", "in a circle"), ("gone", "no layer gone")])
def test_a_layer_that_is_never_fed(export, library, reads, cause):
    x = library.Input([3], name="x")
    library.Model(x, library.layers.Dense(3, name="last")(library.layers.Dense(3, name="first")(x))).save("m.h5")
    with h5py.File("m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        first = config["config"]["layers"][1]
        first["inbound_nodes"] = json.loads(json.dumps(first["inbound_nodes"]).replace('"x"', f'"{reads}"'))
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(InputError, match=f"never feeds the layer first, .*{cause}"):
        export("source=m.h5")
