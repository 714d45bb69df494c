"""Families: pure JAX functions from utilities to log-probabilities."""
