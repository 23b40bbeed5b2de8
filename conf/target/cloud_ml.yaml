# Also writes the JSON collections 'inputs' and 'outputs'.
platform: cloud_ml
