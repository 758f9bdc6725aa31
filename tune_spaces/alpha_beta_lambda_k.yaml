# SCD, and then retrieval on its last model, for jobs/scd.yaml.
# Optuna chooses alpha and beta, and each of its models gets the lambda and k that suit it.
methods: parallel-knn # or pass methods=[iter-knn] and a reverse_model
knn.after: scd

scd.alpha: {min: 0.1, max: 1.0}
scd.beta: {min: 0.0, max: 1.0}
knn.lambda: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
knn.k: [4, 8, 16, 32]

sweep:
  search: optuna
  trials: 20
