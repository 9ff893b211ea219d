"""GraphEngine's ops at the boundaries of partitions."""
