"""A module for each command. `main` imports them late, so that `--help` loads no torch."""
