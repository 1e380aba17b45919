"""Operators, variants, places, the registry and dispatch. Names no operator."""
