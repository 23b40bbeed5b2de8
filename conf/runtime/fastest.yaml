# It holds model.tflite if the model converts, and takes less CPU time that way on this machine.
kind: fastest
