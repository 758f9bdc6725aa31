# The weights of SCD's two terms, for jobs/scd.yaml. docs/sweeps.md has the format.
scd.alpha: [0.1, 0.3, 0.5, 0.7, 1.0]
scd.beta: [0.0, 0.1, 0.3, 0.5, 1.0]
