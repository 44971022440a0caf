from tests.sweep.conftest import client

__all__ = ["client"]
