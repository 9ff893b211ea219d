"""Rules that replace a spelt-out layer with a standard op. `fuse` turns them on."""
