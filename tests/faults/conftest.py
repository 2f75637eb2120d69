from tests.runtime.conftest import mode, no_resends, pytest_generate_tests, short_leases, site, urls

__all__ = ["mode", "no_resends", "pytest_generate_tests", "short_leases", "site", "urls"]
