"""The terms that a builder takes, and how a list of them becomes a model."""
