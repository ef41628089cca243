"""From calibrated probabilities to the answer that the metric rewards."""
