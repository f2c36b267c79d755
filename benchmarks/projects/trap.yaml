# The camera trap. The early months have no cattle and no turkey, so words stand in for them.
concepts:
  empty:
  human:
  vehicle:
  animal:
    - black_bear
    - bobcat
    - canid
    - cattle
    - elk
    - fox
    - mountain_lion
    - skunk
    - squirrel
    - turkey
    - wild_pig
context: a camera trap photo
