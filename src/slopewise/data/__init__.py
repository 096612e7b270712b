"""Tables and files to typed blocks, and the map and reduce over those blocks."""
