"""An ingest's work, shard by shard: encoding the records, running the model and writing the files."""
