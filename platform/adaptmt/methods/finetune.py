"""`finetune` learns domain after domain, and does nothing against forgetting."""

from adaptmt.methods.method import JobSettings
from adaptmt.methods.shared.training import Position, SequentialMethod


class Finetune(SequentialMethod):
    name = "finetune"

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return False

    def own_stage(self, at: Position) -> None:
        return None
