"""A generated competition, taken from images to submission."""
