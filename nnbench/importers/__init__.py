"""ONNX models, PyTorch models and oneDNN logs become batch text."""
