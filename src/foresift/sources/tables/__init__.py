"""Read tables in any of the usual formats, as people save them."""
