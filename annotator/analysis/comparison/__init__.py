"""Compare learners on the same labels."""

# Defined here so that the command's help does not import the comparison.
DEFAULT_PHOTO_LEARNERS = ("quick", "quick soft_labels=true", "sbcu")
