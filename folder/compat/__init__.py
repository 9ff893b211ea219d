"""Other tools' calls, answered by folder."""
