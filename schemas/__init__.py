"""Contracts: Arrow schemas, the model manifest, value types and errors."""
