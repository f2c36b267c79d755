# Only the three sports with a net between two players are wanted.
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
  default: ignore
  net_sport: {miss: 5, false_alarm: 1}
