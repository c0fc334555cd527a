"""`dabench export`."""


def export() -> None:
    raise NotImplementedError
