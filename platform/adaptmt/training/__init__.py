"""Loss terms and the one loop that trains with them."""
