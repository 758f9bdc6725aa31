# For `ray job submit --working-dir .`: the nodes need the dependencies, but not adaptmt itself.
env_vars:
  PYTHONPATH: platform
excludes: [.git, .minio, .uv, .venv, /runs]
