"""Rasters and labels in, detections out, and the Parquet store."""
