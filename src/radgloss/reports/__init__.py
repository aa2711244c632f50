"""Tables, charts and cards become a page or terminal text."""
