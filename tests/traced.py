"""Run a command under strace, and list every address that it or its children use.

It fails if one is not on loopback: python tests/traced.py make demo
"""

import ipaddress
import re
import subprocess
import sys
import tempfile
from collections import Counter

CALLS = "bind,connect,sendto,sendmsg,sendmmsg"
ADDRESS = re.compile(r'(\w+)\(.*?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


def main(*command):
    with tempfile.NamedTemporaryFile("r", errors="replace") as trace:
        options = ["--follow-forks", "--seccomp-bpf", "-qq", "-s0", f"--trace={CALLS}"]
        status = subprocess.run(["strace", *options, "-o", trace.name, *command]).returncode
        found = [match.groups() for match in map(ADDRESS.search, trace) if match]
    outside = 0
    # A name server on loopback would pass a question on.
    uses = Counter((call, host, port == "53") for call, port, host in found)
    for (call, host, is_lookup), count in sorted(uses.items()):
        is_outside = is_lookup or not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
        print(f"{count:6} {call} {host}{' port 53' * is_lookup}{'  OUTSIDE' * is_outside}")
        outside += count * is_outside
    print(f"{outside} of {len(found)} calls name an address beyond loopback.")
    sys.exit(status or bool(outside) or not found)


if __name__ == "__main__":
    main(*sys.argv[1:])
