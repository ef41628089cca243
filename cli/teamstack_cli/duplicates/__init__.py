"""Find near-identical images, within the training set and across splits.

`run` leads through the steps: `reading` makes each image's `signatures`, `search` compares the `candidates` among them
in all eight `views`, and `groups` and `page` write what was found.
"""
