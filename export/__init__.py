"""A trained network to one ONNX graph a stage and a manifest."""
