# The version holds a SavedModel.
kind: tensorflow
