from tests.analysis.conftest import house, site

__all__ = ["house", "site"]
