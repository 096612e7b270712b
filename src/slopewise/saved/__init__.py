"""The file of a saved model: its schema, and each part of a model to it and back."""
