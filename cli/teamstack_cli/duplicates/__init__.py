"""Find near-identical images, within the training set and across splits."""
