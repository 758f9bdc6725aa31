"""What each command does. `cli` imports these late, so that `--help` loads no torch."""
