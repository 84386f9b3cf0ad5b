"""An updater for each kind of term."""
