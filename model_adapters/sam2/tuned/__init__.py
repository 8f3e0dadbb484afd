"""Faster CPU forms of SAM 2's stock modules. Each has a parity test."""
