"""Rewriting a datastore as format 2 has it, with safetensors and FAISS alone."""

import json
import shutil

import faiss
import torch
from safetensors.torch import load_file, save_file


def downgrade(folder, origin=None):
    """It gets one file of sources, an index that holds every key, and no checksums."""
    manifest = json.loads((folder / "datastore.json").read_text())
    for path in folder.rglob("*.safetensors"):
        save_file({name: each.clone() for name, each in load_file(path).items()}, path)
    parts = [load_file(folder / each) for each in manifest.pop("sources")]
    manifest["sources"] = manifest["gate"] and "sources.safetensors"
    if manifest["gate"]:
        sources = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
        save_file(sources, folder / manifest["sources"])
    if manifest["index"]:
        keys = [load_file(folder / x / "entries.safetensors")["keys"] for x in manifest["shards"]]
        space = load_file(folder / manifest["space"])
        projected = (torch.cat(keys).float() - space["centre"]) @ space["axes"]
        index = faiss.read_index(str(folder / manifest["index"]))
        index.add(torch.nn.functional.normalize(projected).numpy())
        faiss.write_index(index, str(folder / manifest["index"]))
    for name in ("sources", "codes"):
        shutil.rmtree(folder / name, ignore_errors=True)
    del manifest["codes"]
    origins = [{"file": origin, "post_edit": x["post_edit"]} for x in manifest["origins"]]
    (folder / "datastore.json").write_text(json.dumps(manifest | {"format": 2, "origins": origins}))
