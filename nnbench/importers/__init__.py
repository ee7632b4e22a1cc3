"""ONNX models and oneDNN logs become batch text."""
