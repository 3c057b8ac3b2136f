"""One call that joins the job and prepares torch.distributed or JAX."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import importlib
import os
import socket
import sys
from typing import Any, Iterator

from . import _client
from ._client import Client
from ._coordinator import Coordinator, addresses_named, find_coordinator


class FrameworkClient(Client):
    """What init_jax() returns: a Client that knows its place among the ranks of its host."""

    __module__ = "upmi"

    local_rank: int
    local_size: int


class TorchClient(FrameworkClient):
    """What init_torch() returns. `device` is the torch.device of this rank."""

    __module__ = "upmi"

    device: Any


def init_torch(backend: str | None = None, **options: Any) -> TorchClient:
    """Join the job, choose this rank's device, and call torch.distributed.init_process_group.

    The backend is NCCL where there is a GPU, and Gloo elsewhere. `options` go to PyTorch. A failure
    aborts the job. Use the result in a `with` block, like a Client.
    """
    job = TorchClient()
    with _starting(job):
        torch = importlib.import_module("torch")
        distributed = importlib.import_module("torch.distributed")
        job.device = torch.device("cpu")
        if torch.cuda.is_available():
            # A launcher may have hidden all but this rank's own GPU.
            job.device = torch.device("cuda", job.local_rank % torch.cuda.device_count())
            torch.cuda.set_device(job.device)
        with find_coordinator(job) as coordinator:
            _export_torch_variables(job, coordinator)
            store = _open_store(distributed, job, coordinator, options.get("timeout"))
        distributed.init_process_group(
            backend or ("nccl" if job.device.type == "cuda" else "gloo"),
            store=store,
            rank=job.rank,
            world_size=job.size,
            **options,
        )
    return job


def init_jax(**options: Any) -> FrameworkClient:
    """Join the job, and call jax.distributed.initialize with `options`.

    A failure aborts the job. Use the result in a `with` block, like a Client.
    """
    job = FrameworkClient()
    with _starting(job):
        jax = importlib.import_module("jax")
        # JAX's exit handler waits minutes for the other ranks. Handlers run in reverse, so this
        # lets an uncaught exception abort the job first.
        atexit.register(_client._end_clients)
        gpus = _gpus_for_jax(job)
        if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
            options.setdefault("local_device_ids", gpus)
        with find_coordinator(job) as (address, port, _):
            host = f"[{address}]" if ":" in address else address
            jax.distributed.initialize(
                coordinator_address=f"{host}:{port}",
                num_processes=job.size,
                process_id=job.rank,
                cluster_detection_method="deactivate",
                **options,
            )
    return job


@contextlib.contextmanager
def _starting(job: FrameworkClient) -> Iterator[None]:
    """The other ranks may be waiting inside the framework, where only an abort reaches them."""
    try:
        if job.method == "torchrun" and {"LOCAL_RANK", "LOCAL_WORLD_SIZE"} <= os.environ.keys():
            # Several torchruns on one host each count the GPUs that they were given.
            job.local_rank = int(os.environ["LOCAL_RANK"])
            job.local_size = int(os.environ["LOCAL_WORLD_SIZE"])
        else:
            place = job.locality()
            job.local_rank, job.local_size = place.local_rank, place.local_size
        yield
        job.barrier()  # Rank 0 must not end while others still need its store to start.
    except BaseException:
        job.__exit__(*sys.exc_info())
        raise


def _export_torch_variables(job: FrameworkClient, coordinator: Coordinator) -> None:
    """Libraries on top of PyTorch read these. torchrun has set its own."""
    if job.method != "torchrun":
        os.environ.update(
            RANK=str(job.rank),
            WORLD_SIZE=str(job.size),
            LOCAL_RANK=str(job.local_rank),
            LOCAL_WORLD_SIZE=str(job.local_size),
            MASTER_ADDR=coordinator.address,
            MASTER_PORT=str(coordinator.port),
        )
    # Gloo listens on the address of the host's name, which on many hosts is loopback.
    if coordinator.interface and not addresses_named(socket.gethostname()):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", coordinator.interface)


def _open_store(
    distributed: Any, job: Client, coordinator: Coordinator, timeout: datetime.timedelta | None
) -> Any:
    """A store of the job's own, also under torchrun, whose store keeps the keys of failed attempts.

    The others connect only when rank 0 listens, since PyTorch pauses before it tries again.
    """
    if job.rank != 0:
        job.barrier()
    store = distributed.TCPStore(
        coordinator.address,
        coordinator.port,
        job.size,
        is_master=job.rank == 0,
        timeout=timeout or distributed.default_pg_timeout,
        wait_for_workers=False,
        multi_tenant=True,  # torch.distributed.rpc opens a store on MASTER_PORT too.
    )
    if job.rank == 0:
        job.barrier()
    return distributed.PrefixStore("default_pg", store)


def _gpus_for_jax(job: FrameworkClient) -> list[int] | None:
    """None stands for all that this rank can see. JAX ignores the list unless it uses GPUs."""
    names = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
    visible = job.allgather(repr([os.environ.get(name) for name in names]).encode())
    # The ranks of a host that see the same GPUs take one each.
    sharing = [rank for rank in job.locality().local_ranks if visible[rank] == visible[job.rank]]
    return [sharing.index(job.rank)] if len(sharing) > 1 else None
