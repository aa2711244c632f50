"""Caption metrics that run a pretrained model."""
