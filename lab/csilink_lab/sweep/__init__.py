"""Sweeps: many evaluations from one TOML file, on local cores or a Dask cluster."""
