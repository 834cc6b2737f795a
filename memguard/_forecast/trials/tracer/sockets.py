"""Handles the system calls that name a socket's address, or take a connection."""

from __future__ import annotations

import collections
import errno
import fnmatch
import os
import socket
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

from . import internet
from .blocked import Blocked
from .changes import Changes
from .internet import Internet
from .ptrace import Call
from .view import ResolvedPath, fail

_UNIX = struct.pack("H", socket.AF_UNIX)
_LONGEST_PATH_BYTES, _LONGEST_ADDRESS_BYTES = 107, 128
_MESSAGE_BYTES, _BATCHED_MESSAGE_BYTES = 56, 64  # struct msghdr and mmsghdr
_MAX_MESSAGES = 1024
# System services that hold no user data and that programs need: host and user lookups, and the GPU
# driver.
_SYSTEM_SOCKETS = (
    *("*/run/nscd/*", "*/run/nslcd/*", "/var/lib/sss/pipes/nss", "*/run/samba/winbindd/*"),
    *("/run/systemd/userdb/*", "/run/systemd/resolve/*", "*/run/avahi-daemon/*"),
    *("*/run/nvidia-*", "/tmp/nvidia-mps/*", "/mps/nvidia.com/*"),
)
# Services that programs can do without: the system log and sound. They appear to be off.
_OPTIONAL_SOCKETS = (
    *("/dev/log", "/run/systemd/journal/*", "/run/systemd/notify"),
    *("*/pulse/native", "*/pipewire-0"),
)


class Sockets:
    """Each method handles the call of its name, and raises `Blocked` or `OSError` to stop it.

    With `allows_network`, they only map Unix sockets' paths through the view of the files.
    """

    def __init__(
        self,
        find: Callable[[Call, str], ResolvedPath],
        changes: Changes,
        links_folder: str,
        *,
        allows_network: bool,
        relay: tuple[int, int],  # the port and the inode of the Hub's relay
    ) -> None:
        self._find, self._changes, self._links_folder = find, changes, links_folder
        self._allows_network = allows_network
        self._own_inodes = {relay[1]}
        self._links: dict[str, str] = {}  # by the folder that each leads to
        self._listeners: dict[int, int] = {}  # their inodes, by that of their file
        # By listener: the trial's own pending connections.
        self._awaited = collections.Counter[int]()
        configuration = ""
        with suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
            configuration = file.read()
        self.internet = Internet(self._own_inodes, internet.name_servers(configuration), relay[0])

    def bind(self, call: Call) -> None:
        inode, address = self._own(call), _read_address(call, call.argument(1), call.integer(2))
        if path := _path_in(address):
            entry = self._find(call, path)
            disk = self._changes.for_creating(entry)
            _replace_address(call, 1, address, self._unix_address(address, entry, disk))

            def on_return(result: int) -> None:
                with suppress(OSError):
                    if not result:
                        self._listeners[os.stat(disk).st_ino] = inode

            call.on_return = on_return
        elif _family(address) == socket.AF_PACKET and not self._allows_network:
            raise Blocked("opens a network interface")

    def listen(self, call: Call) -> None:
        self._own(call)
        if _protocol(call) in ("TCP", "MPTCP") and not self._allows_network:
            call.on_return = lambda _: self.internet.record_listening(call.thread)

    def accept(self, call: Call) -> None:
        """A connection that the trial did not make came from outside."""
        inode = self._own(call)

        def on_return(result: int) -> None:
            if result >= 0:
                if not self._awaited[inode]:
                    raise Blocked("accepts a connection")
                self._awaited[inode] -= 1

        if not self._allows_network:
            call.on_return = on_return

    def connect(self, call: Call) -> None:
        address = _read_address(call, call.argument(1), call.integer(2))
        if _family(address) != socket.AF_UNSPEC:  # which disconnects
            _replace_address(call, 1, address, self._route(call, address, is_sending=False))

    def sendto(self, call: Call) -> None:
        if address := _read_address(call, call.argument(4), call.integer(5)):
            _replace_address(call, 4, address, self._route(call, address, is_sending=True))

    def sendmsg(self, call: Call) -> None:
        message = call.read(call.argument(1), _MESSAGE_BYTES)
        if address := self._reroute(call, message):
            name = struct.pack("PI", call.push(address), len(address))
            call.replace(1, name + message[len(name) :])

    def sendmmsg(self, call: Call) -> None:
        for number in range(min(call.integer(2) & 0xFFFFFFFF, _MAX_MESSAGES)):
            at = call.argument(1) + number * _BATCHED_MESSAGE_BYTES
            if self._reroute(call, call.read(at, _MESSAGE_BYTES)):
                raise fail(errno.ENOSYS)  # callers fall back on sendmsg

    def _reroute(self, call: Call, message: bytes) -> bytes | None:
        """The message's new address, if it needs one."""
        address = _read_address(call, *struct.unpack_from("Pi", message.ljust(12, b"\0")))
        routed = address and self._route(call, address, is_sending=True)
        return None if routed == address else routed

    def _route(self, call: Call, address: bytes, *, is_sending: bool) -> bytes:
        self._own(call)
        family = _family(address)
        if path := _path_in(address):
            entry = self._find(call, path)
            if entry.status and stat.S_ISSOCK(entry.mode) and not self._allows_network:
                self._check_path(entry)
                self._awaited[self._listeners.get(entry.status.st_ino, 0)] += 1
            return self._unix_address(address, entry, entry.disk)
        if self._allows_network or family == socket.AF_NETLINK:  # which is the kernel
            return address
        if family == socket.AF_UNIX:
            self._awaited.update(self._abstract_listeners(call.thread, address[2:]))
            return address
        protocol, target = _protocol(call), internet.unpack(address)
        if protocol == "UDP":
            routed = self.internet.route_datagrams(call.thread, target, is_sending)
            return address if routed == target else internet.repack(address, routed)
        if protocol not in ("TCP", "MPTCP"):
            raise Blocked(f"uses a {protocol} socket")
        self._awaited.update(self.internet.listeners(call.thread, target))
        return address

    def _check_path(self, entry: ResolvedPath) -> None:
        def is_among(patterns: tuple[str, ...]) -> bool:
            return any(fnmatch.fnmatchcase(entry.path, each) for each in patterns)

        if self._changes.is_own(entry) or is_among(_SYSTEM_SOCKETS):
            return
        if is_among(_OPTIONAL_SOCKETS):
            raise fail(errno.ECONNREFUSED)
        raise Blocked(f"connects to the socket {entry.path}")

    def _abstract_listeners(self, thread: int, name: bytes) -> set[int]:
        shown = name.replace(b"\0", b"@")
        with open(f"/proc/{thread}/net/unix", "rb") as table:
            rows = [line.rstrip(b"\n").split(None, 7) for line in table]
        inodes = {int(row[6]) for row in rows if row[7:] == [shown]}
        if not inodes:
            raise fail(errno.ECONNREFUSED)
        if not inodes & self._own_inodes:  # the sockets that a listener accepts have its name too
            raise Blocked(f"connects to the socket {shown.decode(errors='replace')}")
        return inodes & self._own_inodes

    def _unix_address(self, address: bytes, entry: ResolvedPath, disk: str) -> bytes:
        if entry.is_plain and disk == entry.path:
            return address
        if len(os.fsencode(disk)) > _LONGEST_PATH_BYTES:
            folder, name = os.path.split(disk)
            disk = f"{self._short_link(folder)}/{name}"
        if len(os.fsencode(disk)) > _LONGEST_PATH_BYTES:
            raise fail(errno.ENAMETOOLONG)
        return _UNIX + os.fsencode(disk) + b"\0"

    def _short_link(self, folder: str) -> str:
        """A path in scratch may be too long for an address, where the real one is not."""
        if folder not in self._links:
            os.makedirs(self._links_folder, 0o700, exist_ok=True)
            os.symlink(folder, link := f"{self._links_folder}/{len(self._links)}")
            self._links[folder] = link
        return self._links[folder]

    def _own(self, call: Call) -> int:
        """Record the call's socket as the trial's own, and return its inode."""
        try:
            inode = os.stat(_descriptor_path(call)).st_ino
        except FileNotFoundError:
            raise fail(errno.EBADF) from None
        self._own_inodes.add(inode)
        return inode


def _descriptor_path(call: Call) -> str:
    return f"/proc/{call.thread}/fd/{call.integer(0)}"


def _protocol(call: Call) -> str:
    name = os.getxattr(_descriptor_path(call), "system.sockprotoname")
    return name.rstrip(b"\0").decode().removesuffix("v6")


def _read_address(call: Call, at: int, size_bytes: int) -> bytes:
    return call.read(at, min(size_bytes, _LONGEST_ADDRESS_BYTES)) if at and size_bytes > 0 else b""


def _replace_address(call: Call, position: int, old: bytes, new: bytes) -> None:
    if new != old:
        call.replace(position, new)
        call.replace(position + 1, len(new))


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def _path_in(address: bytes) -> str:
    """A Unix socket's address is a path, unless it starts with a zero."""
    return os.fsdecode(address[2:].partition(b"\0")[0]) if address.startswith(_UNIX) else ""
