"""The terms of a predictor, as graphs."""
