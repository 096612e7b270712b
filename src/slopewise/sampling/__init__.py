"""How the rows were drawn, and so the variance of a sum over them."""
