"""Keeping passwords and tokens out of messages."""

import re

USER_AND_PASSWORD = re.compile(r"(?:(?<=://)|(?<=\bs3:/))[^\s/:]*(?::\S*)?@")
SECRET_IN_QUERY = re.compile(r"(?i)([?&][\w-]*(?:key|password|secret|signature|token)\w*=)[^&\s]+")


def without_credentials(text: str) -> str:
    return SECRET_IN_QUERY.sub(r"\1", USER_AND_PASSWORD.sub("", text))
