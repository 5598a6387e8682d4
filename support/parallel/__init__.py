"""Running work in other processes: local workers, forks, or a Dask cluster."""
