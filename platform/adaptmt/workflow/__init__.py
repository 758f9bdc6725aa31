"""Steps, tasks, the artifact store and the scheduler. Nothing here knows about translation."""
