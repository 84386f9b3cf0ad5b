"""The published samplers."""
