"""Boxes, masks and outlines, and how clicks and tiles become them. Nothing here imports torch."""
