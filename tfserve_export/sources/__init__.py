"""From a model's files to a network with its weights, and the references to prove it against. `load` is the way in."""
