"""Values with their uncertainty and labels; limits and tests."""
