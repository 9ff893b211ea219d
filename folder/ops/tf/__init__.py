"""TensorFlow's ops."""
