"""`finetune` learns domain after domain, and does nothing against forgetting."""

from adaptmt.methods.shared.training import Position, SequentialMethod


class Finetune(SequentialMethod):
    name = "finetune"
    uses_dev = False

    def own_stage(self, at: Position) -> None:
        return None
