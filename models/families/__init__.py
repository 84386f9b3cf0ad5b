"""What is observed of the predictors, as graphs."""
