"""An updater for each kind of likelihood."""
