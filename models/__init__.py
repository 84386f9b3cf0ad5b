"""PyMC graphs: distributions, blocks and the two builders."""
