"""MLflow's server, with a script and a style that keep a ready-made view whole."""

from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI
from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app


def create_app() -> FastAPI:
    """`mlflow server --app-name adaptmt` finds this by its entry point."""
    page = Path(app.static_folder or "", "index.html").read_text("utf-8")
    additions = files(__package__).joinpath("head.html").read_text("utf-8")
    app.view_functions["serve"] = lambda: page.replace("</head>", f"{additions}</head>")
    return create_fastapi_app(app)
