# The weight, the breadth and the temperature of retrieval, for jobs/iter_knn.yaml.
knn.lambda: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
knn.k: [4, 8, 16, 32]
# Wide, since tau follows the scale of a model's keys. Likelihood ranks them all cheaply.
knn.tau: [0.25, 0.5, 1, 2, 4, 10, 30, 100]
