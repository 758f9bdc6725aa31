"""`single` fine-tunes a model for each domain."""

from adaptmt.methods.method import JobSettings
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.training import OneDomainMethod


class Single(OneDomainMethod):
    name = "single"

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return False

    def model_for(self, domain: str) -> Stage:
        return self.stage(Stage, self.pretrained.weights, (domain,))
