"""Training the decoders of free captions."""
