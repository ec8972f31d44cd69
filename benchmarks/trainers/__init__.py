"""The programs that `benchmarks.training_curves` compares. Baselines import no `annotator` code."""
