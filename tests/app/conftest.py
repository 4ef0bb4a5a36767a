from tests.app.upstream import upstream

__all__ = ["upstream"]
