"""`tofgesture train`: a model from a user's own takes, for either sensor."""
