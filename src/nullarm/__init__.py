"""Fine-tuning experiments that check themselves."""
