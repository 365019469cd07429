"""Deterministic learning: RBF networks of a walk's dynamics, and a bank of estimators."""
