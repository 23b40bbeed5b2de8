# Requests carry encoded images, which the graph decodes and preprocesses.
kind: jpeg
