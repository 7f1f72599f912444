"""From what was seen to scores: the Pipeline, the scorer, and the factors that correct it."""
