"""Ray's TorchTrainer, less what slows its start and its end."""

from typing import Any

import ray
from ray.train.torch import TorchTrainer
from ray.util.placement_group import PlacementGroup

# Each starts a process. The cleaner needs a dashboard too, and without one it stalls for 12 s.
NEEDLESS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


class Trainer(TorchTrainer):
    _controller: Any = None

    def fit(self) -> Any:
        """However it ends, the workers' places are free again."""
        earlier = _reserved()
        try:
            return super().fit()
        finally:
            if self._controller:
                ray.kill(self._controller)
            for each in _reserved() - earlier:
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(each)))

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in NEEDLESS]

    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler would stay for good, wait for pending workers, and exit with status 0."""
        self._controller = controller


def _reserved() -> set[str]:
    """The ids of this job's placement groups, which end with its own."""
    job, groups = ray.get_runtime_context().get_job_id(), ray.util.placement_group_table()
    return {key for key, each in groups.items() if key.endswith(job) and each["state"] != "REMOVED"}
