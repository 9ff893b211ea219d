"""`folder ops`."""


def ops() -> None:
    raise NotImplementedError
