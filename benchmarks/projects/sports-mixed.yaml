# The 22 sports, with misses from cheap to dear.
concepts:
  team:
    stick_sport: [baseball, cricket, hockey, ice_hockey]
    ball_or_tag: [basketball, football, kabaddi, volleyball]
  individual:
    net_sport: [badminton, table_tennis, tennis]
    fighting: [boxing, fencing, wrestling, wwe]
    racing: [formula1, motogp, swimming]
    strength: [gymnastics, weight_lifting]
    concentration: [chess, shooting]
costs:
  ice_hockey: {miss: 16}
  fencing: {miss: 16}
  net_sport: {miss: 4}
  racing: {miss: 0.25}
