"""MLflow models of format 1 name this module as their loader."""

from adaptmt.serving.mlflow_model import _load_pyfunc

__all__ = ["_load_pyfunc"]
