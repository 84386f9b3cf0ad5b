"""Small updaters around one working likelihood: a Gaussian response with known precisions."""
