"""`folder plan`."""


def plan() -> None:
    raise NotImplementedError
