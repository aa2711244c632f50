"""The networks that write free captions."""
