"""What runs a model's networks: OpenVINO, PyTorch or a Ray cluster."""
