"""`adaptmt export`."""

import shlex
from pathlib import Path

from adaptmt.errors import require
from adaptmt.runs.manifest import Manifest
from adaptmt.serving.exporting import write_folder
from adaptmt.serving.package import Package
from adaptmt.storage.files import atomic
from adaptmt.storage.location import Location, local_only
from adaptmt.storage.paths import exists, is_dir
from adaptmt.tracking import server


def export(
    package: Package,
    source: Location,
    out: Path,
    as_mlflow: bool,
    name: str | None,
    as_adapter: bool,
) -> str | None:
    """Return the URI under which it was registered, if it was."""
    out = local_only(out)
    is_free = not exists(out) or (is_dir(out) and not any(out.iterdir()))
    require(is_free, f"{out} is not empty. Choose a new folder for --out.")
    require(
        not name or bool(server.team_uri()) or bool(Manifest.open(source).finished),
        f"{source} is no output with an MLflow of its own. Set MLFLOW_TRACKING_URI for --register.",
    )
    require(not (as_adapter and (as_mlflow or name)), "an MLflow model is whole. Omit --adapter.")
    if not (as_mlflow or name):
        with atomic(out.resolve()) as draft:
            write_folder(package, draft, as_adapter=as_adapter)
        return None
    from adaptmt.serving import mlflow_model  # MLflow is slow to import

    with atomic(out.resolve()) as draft:
        mlflow_model.write_model(package, draft)
    return mlflow_model.register(out, name, source) if name else None


def print_exported(package: Package, source: Location, out: Path, uri: str | None) -> None:
    count = len(package.datastores)
    stores = f", with {count} datastore{'s' * (count > 1)}" if count else ""
    stores += f", with a glossary of {len(package.terms):,} terms" * bool(package.terms)
    print(f"{out}: {package.origin or package.model.name}, {package.src} to {package.tgt}{stores}")
    if exists(out / "MLmodel"):
        place = server.local_uri(source) if uri and not server.team_uri() else None
        setting = f"MLFLOW_TRACKING_URI={shlex.quote(place)} " if place else ""
        command = shlex.join(["mlflow", "models", "serve", "-m", uri or str(out)])
        print(f"Serve it: {setting}{command} --env-manager local")
    elif count or package.terms:
        print("transformers uses the model alone. For the rest, use adaptmt translate or --mlflow.")
