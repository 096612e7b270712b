"""The two types that users hold: the records below, with the methods that show them."""
