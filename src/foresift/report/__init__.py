"""Draw results that are already computed."""
