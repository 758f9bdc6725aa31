"""Where a job that `ray job submit` started keeps what it writes."""

import os

from adaptmt.runs.job import Job
from adaptmt.storage.location import Location, locate


def is_submitted() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def lasting_output(output: Location) -> Location:
    """A submitted job starts in a copy of the working folder, which Ray later deletes."""
    if not is_submitted() or output.is_remote or output.path.is_absolute():
        return output
    return locate(os.environ.get("ADAPTMT_OUTPUT_ROOT", "~/adaptmt")) / output.path


def lasting(job: Job) -> Job:
    output, earlier = lasting_output(job.output), job.continues and lasting_output(job.continues)
    return job.model_copy(update={"output": output, "continues": earlier})
