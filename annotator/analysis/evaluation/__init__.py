"""Score a model on the test set, a cohort, a directory or folds, and check labels by folds."""
