"""Every shipped case on every registered variant, as `optest verify` runs them."""

import pytest

from optest.conformance import pytest_generate_tests, test_grad, test_output

__all__ = ["pytest_generate_tests", "test_grad", "test_output"]

pytestmark = pytest.mark.filterwarnings("error")  # a newcomer's first run must be clean
