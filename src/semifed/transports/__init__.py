"""Ways to carry requests to clients. The algorithms cannot tell them apart."""
