"""Scoring the models against labelled images, and proposing thresholds."""
