"""The MLflow mirror of a job. No other package imports MLflow."""
