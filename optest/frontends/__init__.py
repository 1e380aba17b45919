"""The ways in. Each builds a Case, and raises if the Verdict is a failure."""
