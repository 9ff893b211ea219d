"""What a fold did, and why it did no more."""
