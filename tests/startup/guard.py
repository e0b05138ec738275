"""Blocks and records any attempt by this Python process to leave this machine."""

import ipaddress
import os
import socket
import sys
from pathlib import Path

LOG = Path(os.environ["GUARD_LOG"])
with LOG.open("a") as log:
    log.write("watching\n")


def is_local(host):
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified


def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host is not None and not is_local(os.fsdecode(host)):
        with LOG.open("a") as log:
            log.write(f"{event} {host} from {sys.argv[0]}\n")
        raise ConnectionRefusedError(f"The tests allow no contact with {host}.")


sys.addaudithook(guard)
