"""`single` fine-tunes a model for each domain."""

from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.training import OneDomainMethod


class Single(OneDomainMethod):
    name = "single"
    uses_dev = False

    def model_for(self, domain: str) -> Stage:
        return self.stage(Stage, self.pretrained.weights, (domain,))
