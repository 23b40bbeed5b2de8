# Lossy: weights take half the disk space.
weights: float16
