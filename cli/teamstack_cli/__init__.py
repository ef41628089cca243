"""The `teamstack` command, presets, the demo and the job runner."""
