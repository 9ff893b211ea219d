"""The worklist visitor and all that it decides."""
