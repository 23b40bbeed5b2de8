# It holds model.tflite if the model converts, and is faster that way on this machine.
kind: fastest
