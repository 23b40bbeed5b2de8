# Lossy: large JPEGs are decoded at 1/2, 1/4 or 1/8 scale before they are resized.
fast_decode: true
