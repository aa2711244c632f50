"""One file for each kind of thing that a model can say."""
