"""Scoring protocols. They depend on geometry alone."""
