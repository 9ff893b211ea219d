"""Bodies, function calls and branches."""
