platform: tf_serving
