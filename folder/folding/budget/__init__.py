"""The growth budget: what edits cost in bytes, and which known values are worth writing."""
