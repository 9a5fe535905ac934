"""The Python API of `suite`."""


def run_suite() -> None:
    """Not built yet."""
    raise NotImplementedError
