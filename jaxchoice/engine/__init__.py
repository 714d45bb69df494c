"""Sums over chunks and threads, exact derivatives, and optimisers."""
