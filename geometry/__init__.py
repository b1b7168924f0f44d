"""Boxes, matching, suppression, tiles, the pyramid, and cutting windows."""
