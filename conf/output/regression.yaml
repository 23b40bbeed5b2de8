# Numbers, times output.scale plus output.offset.
kind: regression
