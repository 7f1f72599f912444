"""The public API: `Predictor`, and the answers that it gives."""
