"""Running steps on a cluster. No other package imports Ray."""
