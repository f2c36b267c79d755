"""`foresift label`: the page, and the routes that translate between it and `review`."""
