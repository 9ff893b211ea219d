"""`folder partition`."""


def partition() -> None:
    raise NotImplementedError
