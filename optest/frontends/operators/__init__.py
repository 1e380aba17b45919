"""Checks of registered operators, which OpTest, check_op and the conformance suite share."""
