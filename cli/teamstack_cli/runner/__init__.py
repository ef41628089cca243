"""Runs the members' training as processes, on this machine's devices or on a Dask cluster."""
