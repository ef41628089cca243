"""Sets up a workspace: its competition.yaml, its members and its place in git."""
