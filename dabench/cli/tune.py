"""`dabench tune`."""


def tune() -> None:
    raise NotImplementedError
