"""What a model predicts, and how that depends on its parameters. No rows and no optimiser."""
