# The 22 sports, where a miss costs five false alarms.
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
  default: {miss: 5}
