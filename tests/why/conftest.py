from tests.analysis.conftest import site

__all__ = ["site"]
