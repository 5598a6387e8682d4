"""Writing the Parquet files of a run or a result, with their manifests."""
