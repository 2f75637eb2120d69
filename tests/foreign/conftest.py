from tests.runtime.conftest import site, urls

__all__ = ["site", "urls"]
