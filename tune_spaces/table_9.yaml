# Table 9 of the SCD paper, in which alpha and beta move together.
scd.alpha, scd.beta: [0.1, 0.3, 0.5, 0.7, 0.9, 1.0]

sweep:
  rungs: 0 # the table needs every row
