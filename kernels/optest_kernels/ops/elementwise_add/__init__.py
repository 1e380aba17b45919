"""Addition with broadcasting."""
