"""What only the models and runs of earlier releases need."""
