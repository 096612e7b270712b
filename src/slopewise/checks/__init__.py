"""What a referee would ask of a model, and how far its answers move."""
