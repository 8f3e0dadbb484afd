"""Grounding DINO, and faster CPU forms of its stock modules."""
