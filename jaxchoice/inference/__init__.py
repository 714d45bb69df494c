"""Identification checks and covariances."""
