"""What is known before any training: layouts from HICO-DET's annotations, and names."""
