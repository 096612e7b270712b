"""Fixed effects that are absorbed: the model with dummies, at a cost that grows with rows plus levels."""
