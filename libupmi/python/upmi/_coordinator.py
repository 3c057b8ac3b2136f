"""Finds the port on which rank 0 may serve a framework, and how each rank can reach it.

Nothing is guessed from names or networks: each rank connects to the port, and rank 0 answers.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import selectors
import socket
import threading
from typing import Iterator, NamedTuple

from ._client import Client
from ._errors import Error, Status

_LOOPBACK = "127.0.0.1"
_SIOCGIFADDR = 0x8915


class Coordinator(NamedTuple):
    address: str  # Of rank 0, as this rank reaches it.
    port: int
    interface: str | None  # This host's, towards the other hosts. None if the job has one host.


@contextlib.contextmanager
def find_coordinator(job: Client) -> Iterator[Coordinator]:
    """A collective. Within the block the port is reserved, and rank 0 may listen on it."""
    place = job.locality()
    with contextlib.ExitStack() as reservation:
        with contextlib.ExitStack() as probing:
            offer = None
            if job.rank == 0:
                port = _reserve_port(job, reservation)
                token = probing.enter_context(_answering_on(port))
                offer = json.dumps([port, token, _own_addresses()]).encode()
            port, token, addresses = json.loads(job.broadcast(offer))
            own_end, address = _reach(addresses, port, token, is_nearby=place.node == 0)
            used = [each.decode() for each in job.allgather(address.encode())]

        # The ranks beside rank 0 face the network through which the first other host came.
        if place.node == 0 and place.node_count > 1:
            own_end = used[place.node_of_rank.index(1)]
        yield Coordinator(address, port, _interfaces().get(own_end))


def _bind(port: int, *, share: bool) -> socket.socket:
    """On every address. Others can bind the port only with SO_REUSEADDR, as the frameworks do."""
    both = socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if both else socket.AF_INET)
    try:
        if both:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, share)
        bound.bind(("", port))
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    except BaseException:
        bound.close()
        raise
    return bound


def _reserve_port(job: Client, reservation: contextlib.ExitStack) -> int:
    """While a socket is bound to the port, the kernel gives it to nobody who asks for any port."""
    # torchrun's MASTER_PORT is needed for its own store, or for the next client.
    wanted = "" if job.method == "torchrun" else os.environ.get("MASTER_PORT", "")
    with contextlib.suppress(ValueError, OverflowError, OSError):
        # MASTER_PORT has to be shared: `upmi start --torch` may hold it, and so may the closed
        # connections of an earlier job. So jobs that want the same port compete for an abstract
        # socket name, which only one can bind.
        claim = reservation.enter_context(socket.socket(socket.AF_UNIX))
        claim.bind(f"\0upmi port {int(wanted)}")
        return int(reservation.enter_context(_bind(int(wanted), share=True)).getsockname()[1])
    return int(reservation.enter_context(_bind(0, share=False)).getsockname()[1])


@contextlib.contextmanager
def _answering_on(port: int) -> Iterator[str]:
    """Meanwhile, whoever connects to the port is sent the token that this yields."""
    token = os.urandom(8).hex()
    is_over = threading.Event()

    def answer() -> None:
        while not is_over.is_set():
            with contextlib.suppress(OSError), listener.accept()[0] as caller:
                caller.send(token.encode(), socket.MSG_NOSIGNAL)

    with _bind(port, share=True) as listener:
        listener.listen(socket.SOMAXCONN)
        thread = threading.Thread(target=answer, name="upmi", daemon=True)
        thread.start()
        try:
            yield token
        finally:
            is_over.set()
            listener.shutdown(socket.SHUT_RDWR)  # This ends the accept().
            thread.join()


def _interfaces() -> dict[str, str]:
    """The name of the interface for each IPv4 address of this host, other than loopback."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                reply = fcntl.ioctl(asker, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
                found[socket.inet_ntoa(reply[20:24])] = name
    return {address: name for address, name in found.items() if not _is_loopback(address)}


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


def addresses_named(name: str) -> list[str]:
    """The addresses of a name that another host could use: neither loopback nor link-local."""
    try:
        found = [str(each[4][0]) for each in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []
    return [each for each in found if not _is_loopback(each) and not each.startswith("fe80:")]


def _own_addresses() -> list[str]:
    return list(dict.fromkeys([*addresses_named(socket.gethostname()), *_interfaces()]))


def _reach(addresses: list[str], port: int, token: str, *, is_nearby: bool) -> tuple[str, str]:
    # An address that both hosts have, as on Docker's bridge, leads back to this host.
    own = _interfaces()
    foreign = [each for each in addresses if each not in own]
    if not foreign:  # One machine may go by several names.
        return _connect([_LOOPBACK], port, token)
    if is_nearby:  # Containers may share a host's name, but not its loopback.
        with contextlib.suppress(Error):
            return _connect([_LOOPBACK], port, token)
    return _connect(foreign, port, token)


def _connect(addresses: list[str], port: int, token: str) -> tuple[str, str]:
    """Try them all at once. Returns both ends of the first connection on which rank 0 answers."""
    failures = []
    with contextlib.ExitStack() as sockets, selectors.DefaultSelector() as waiting:
        for address in addresses:
            try:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                attempt = sockets.enter_context(socket.socket(family))
                attempt.setblocking(False)
                if (error := attempt.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
                    raise OSError(error, os.strerror(error))
                waiting.register(attempt, selectors.EVENT_READ, (attempt, address))
            except OSError as failure:
                failures.append(f"{address}: {failure.strerror}")
        while waiting.get_map():
            for key, _ in waiting.select():
                attempt, address = key.data
                waiting.unregister(attempt)
                try:
                    if error := attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        raise OSError(error, os.strerror(error))
                    if attempt.recv(len(token)) == token.encode():
                        return attempt.getsockname()[0], address
                    failures.append(f"{address}: another program answered")
                except OSError as failure:
                    failures.append(f"{address}: {failure.strerror}")
    raise Error(
        f"cannot reach port {port} of rank 0 ({'; '.join(failures)}); check the network between "
        "the hosts, or set MASTER_PORT to a port that the firewall allows",
        Status.ESYSTEM,
    )
