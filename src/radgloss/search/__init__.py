"""Indexes of images, searched by image, by words or by concept."""
