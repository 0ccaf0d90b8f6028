"""Converting SavedModels with TF-TRT, checking the result, and loading it."""
