"""The rows of a sample as blocks of plain arrays, and sums over those blocks."""
