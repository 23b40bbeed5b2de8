"""Put request handling and an output head around a network, and write the result as a SavedModel."""
