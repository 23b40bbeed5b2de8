# Lossy: weights take a quarter of the disk space.
weights: int8
