"""The only code that reads or writes model files."""
