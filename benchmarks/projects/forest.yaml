# The nine species at the forest camera, by their names alone.
concepts: [badger, cat, chamois, dog, fox, hare, lynx, roe_deer, wild_boar]
