"""CSV, JSON Lines and Parquet files to batches of events."""
