"""An architecture that the recipe gives, as a list of layers or as the user's own code, for a file of weights."""
