"""Write results that are already computed, in the forms that people and other tools read."""
