# It also holds model.tflite, for phones and for a server with --prefer_tflite_model.
kind: litert
