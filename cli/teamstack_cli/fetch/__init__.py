"""Download a competition that is given as lists of URLs."""
