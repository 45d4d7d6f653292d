"""A predictor as one ONNX graph, for software that has no Python."""
