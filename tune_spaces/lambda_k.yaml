# The weight and the breadth of retrieval. Each value is an override for jobs/iter_knn.yaml.
knn.lambda: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
knn.k: [4, 8, 16, 24, 32]
