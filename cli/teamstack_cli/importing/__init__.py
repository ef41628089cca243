"""Turns predictions saved another way into the schema."""
