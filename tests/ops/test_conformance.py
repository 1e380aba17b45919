"""Every shipped case on every registered variant, as `optest verify` runs them."""

from optest.conformance import pytest_generate_tests, test_grad, test_output

__all__ = ["pytest_generate_tests", "test_grad", "test_output"]
