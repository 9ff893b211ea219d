"""`folder explain`."""


def explain() -> None:
    raise NotImplementedError
