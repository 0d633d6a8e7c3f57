"""What runs on a worker: from a call in the matrix to inputs, and to the providers that take them."""
