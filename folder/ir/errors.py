"""The errors that users see."""


class FolderError(Exception):
    """Bad input: a file, a model, an option or a feed. The message names the cause."""
