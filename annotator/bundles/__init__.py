"""Export a round's model as a bundle, and import a bundle as a round.

`annotator.rounds.inference` reads bundles, and predicts from them.
"""
