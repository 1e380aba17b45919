"""Every shipped case on every registered variant, as `optest verify` runs them."""

import pytest

from optest.conformance import pytest_generate_tests, test_grad, test_output

__all__ = ["pytest_generate_tests", "test_grad", "test_output"]

pytestmark = [
    # A newcomer's first run must be clean. Garbage that other tests left open is not its fault.
    pytest.mark.filterwarnings("error", "default::ResourceWarning"),
    pytest.mark.usefixtures("untraced"),
]
