"""Scores the checker on faulty, real and mutated kernels: python -m benchmarks.checker --help"""
