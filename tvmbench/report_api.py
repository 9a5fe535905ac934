"""The Python API of `report`."""


def make_report() -> None:
    """Not built yet."""
    raise NotImplementedError
