"""Decides where a trial's TCP connections and UDP datagrams may go: to its own sockets only.

A trial inherits no socket, so each one that it passes to a traced call is its own. The kernel's
tables in /proc/net tell which socket, by its inode, a packet for a local address would reach.
"""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from .blocked import Blocked
from .view import fail

Host = IPv4Address | IPv6Address

_DNS_PORT = 53
_LOGGING_PORTS = (514, 8125)  # syslog and statsd, whose senders expect no answer
_LISTENING = "0A"


class Endpoint(NamedTuple):
    host: Host
    port: int
    scope: int = 0  # the interface of a link-local address

    def __str__(self) -> str:
        return (
            f"[{self.host}]:{self.port}" if self.host.version == 6 else f"{self.host}:{self.port}"
        )


def unpack(address: bytes) -> Endpoint:
    """From a struct sockaddr_in or sockaddr_in6."""
    family, address = address[0], address.ljust(28, b"\0")
    port = int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET6:
        return Endpoint(_host(address[8:24]), port, int.from_bytes(address[24:28], "little"))
    return Endpoint(_host(address[4:8]), port)


def repack(address: bytes, endpoint: Endpoint) -> bytes:
    """The same kind of struct, for another endpoint."""
    start, host = address[:2] + endpoint.port.to_bytes(2, "big"), endpoint.host.packed
    if address[0] == socket.AF_INET6:
        return start + address[4:8] + (bytes(10) + b"\xff\xff" + host)[-16:] + address[24:]
    return start + host + address[8:]


def name_servers(configuration: str) -> set[Host]:
    """From the text of resolv.conf. With none, the resolver asks this machine."""
    hosts: set[Host] = set()
    for words in map(str.split, configuration.splitlines()):
        with suppress(IndexError, ValueError):
            if words[0] == "nameserver":
                hosts.add(ip_address(words[1].partition("%")[0]))
    return hosts or {ip_address("127.0.0.1")}


class Internet:
    def __init__(self, own_inodes: set[int], name_servers: set[Host], relay_port: int) -> None:
        self._own_inodes, self._name_servers = own_inodes, name_servers
        self._own_ports = {relay_port}  # that the trial has listened on at any time
        self._missed: dict[int, Endpoint] = {}  # by port: connections that found no listener
        self._sinks: dict[tuple[Host, int, bool], tuple[socket.socket, Endpoint]] = {}

    def listeners(self, thread: int, target: Endpoint) -> set[int]:
        """The trial's own TCP sockets that may accept this connection. Raises if it has none."""
        if self._is_dns(target):
            return set()
        inodes = _receivers(thread, "tcp", target)
        if inodes is None or inodes - self._own_inodes:
            raise _connecting(target)
        if not inodes:
            # The build may be waiting for its own server to start. The call must not reach the
            # kernel, since a firewall rule could forward such a port to a container.
            self._missed[target.port] = target
            raise fail(errno.ECONNREFUSED)
        return inodes

    def record_listening(self, thread: int) -> None:
        bound = _bound(thread, "tcp")
        self._own_ports |= {each.port for each, inode in bound if inode in self._own_inodes}

    def route_datagrams(self, thread: int, target: Endpoint, is_sending: bool) -> Endpoint:
        """Return where the datagrams are really sent.

        A UDP connect sends nothing, and is how programs learn their own address. But an untraced
        `write` may follow, so the socket is connected to a sink.
        """
        if self._is_dns(target):
            return target
        inodes = _receivers(thread, "udp", target)
        if inodes and inodes <= self._own_inodes:
            return target
        is_dropped = inodes == set() or target.port in _LOGGING_PORTS
        if is_sending and not is_dropped:
            raise _sending(target)
        key = _source_towards(target), target.scope, is_dropped
        sink = self._sinks[key][0] if key in self._sinks else _open_sink(*key)
        self._sinks[key] = sink, target
        return Endpoint(key[0], sink.getsockname()[1])

    def check_sinks(self) -> None:
        """Raise if a sink has received anything. Call it on SIGIO."""
        for (_, _, is_dropped), (sink, target) in list(self._sinks.items()):
            with suppress(BlockingIOError):
                if not is_dropped:
                    sink.recv(1)
                    raise _sending(target)

    def check_missed(self) -> None:
        """At the trial's end, raise if it connected to a port on which it never listened."""
        for port in self._missed.keys() - self._own_ports:
            raise _connecting(self._missed[port])

    def _is_dns(self, target: Endpoint) -> bool:
        """Lookups are allowed. If they failed, an attempt to reach a server would go unnoticed."""
        return target.port == _DNS_PORT and target.host in self._name_servers


def _connecting(target: Endpoint) -> Blocked:
    return Blocked(f"connects to {target}", port=target.port)


def _sending(target: Endpoint) -> Blocked:
    return Blocked(f"sends a datagram to {target}", port=target.port)


def _host(packed: bytes) -> Host:
    host = ip_address(packed)
    return (isinstance(host, IPv6Address) and host.ipv4_mapped) or host


def _udp_socket(host: Host) -> socket.socket:
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    return socket.socket(family, socket.SOCK_DGRAM)


def _for_python(host: Host, port: int, scope: int) -> tuple[object, ...]:
    return (str(host), port) if host.version == 4 else (str(host), port, 0, scope)


def _source_towards(target: Endpoint) -> Host:
    """This machine's address on the route there. Raises `OSError` if there is no route."""
    with _udp_socket(target.host) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        probe.connect(_for_python(*target))
        return ip_address(probe.getsockname()[0].partition("%")[0])


def _is_local(target: Endpoint) -> bool:
    with suppress(OSError):
        return target.host.is_loopback or _source_towards(target) == target.host
    return False


def _open_sink(host: Host, scope: int, is_dropped: bool) -> socket.socket:
    sink = _udp_socket(host)
    sink.bind(_for_python(host, 0, scope))
    sink.setblocking(False)
    if not is_dropped:
        fcntl.fcntl(sink, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(sink, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    return sink


def _receivers(thread: int, protocol: str, target: Endpoint) -> set[int] | None:
    """The inodes of the sockets that could get a packet. None if it would leave this machine."""
    if target.host.is_unspecified:
        target = target._replace(
            host=ip_address("127.0.0.1" if target.host.version == 4 else "::1")
        )
    if not _is_local(target):
        return None
    bound = [pair for pair in _bound(thread, protocol) if pair[0].port == target.port]
    # The kernel prefers the exact address, then the wildcard of its family, then IPv6's.
    for host in (target.host, type(target.host)(0), IPv6Address(0)):
        if inodes := {inode for endpoint, inode in bound if endpoint.host == host}:
            return inodes
    return set()


def _bound(thread: int, protocol: str) -> Iterator[tuple[Endpoint, int]]:
    for name in (protocol, f"{protocol}6"):
        with suppress(FileNotFoundError), open(f"/proc/{thread}/net/{name}") as table:
            table.readline()
            for row in map(str.split, table):
                if protocol == "tcp" and row[3] != _LISTENING:
                    break  # listeners come first, and a server may have a million other rows
                host, _, port = row[1].partition(":")
                words = struct.unpack(f">{len(host) // 8}I", bytes.fromhex(host))
                packed = struct.pack(f"={len(words)}I", *words)
                yield Endpoint(_host(packed), int(port, 16)), int(row[9])
