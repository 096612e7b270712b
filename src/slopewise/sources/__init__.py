"""Tables and files in, and files out. Every source gives a column as numbers or as a factor."""
