"""`folder check`."""


def check() -> None:
    raise NotImplementedError
