"""Second-level models, blending, greedy selection, decisions and the report."""
