"""A PyTorch training run that survives the loss of a rank or of a host.

    upmi start --torch --max-restarts 10 --hosts node1:2,node2:2,node3:2 -n 4 \
        python3 train_with_restarts.py /shared/checkpoint.pt

node3 gets no rank, so it is a spare. After a failure, upmi starts all ranks again, and they resume
from the checkpoint. The run ends with the same weights, bit for bit, as one that never failed.
Nothing here depends on upmi. What makes a restart safe is this:

- The checkpoint is on a file system that all hosts share, and is replaced atomically.
- The checkpoint holds all state: the weights, the optimizer's state and the step.
- The data and the random numbers of a step depend only on the step and the rank.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 16
BATCH_SIZE = 32


def make_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Stands in for a data loader. The seed also decides this step's dropout."""
    torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(BATCH_SIZE, FEATURES)
    return inputs, inputs.sin().sum(dim=1, keepdim=True)


def save(checkpoint: Path, state: object) -> None:
    """A rank that dies in the middle of this leaves the previous checkpoint whole."""
    # One name is enough, since upmi starts no new rank until the old ranks are dead.
    draft = checkpoint.with_name(checkpoint.name + ".draft")
    with draft.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(checkpoint)


def load(checkpoint: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the number of steps that are done."""
    # Only rank 0 reads, because a network file system may show other hosts an older file.
    shared = [torch.load(checkpoint) if dist.get_rank() == 0 and checkpoint.exists() else None]
    dist.broadcast_object_list(shared)
    state = shared[0]
    if state is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small model, and resume after a failure.")
    parser.add_argument("checkpoint", type=Path, help="a file that every host can reach")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    is_first = dist.get_rank() == 0
    torch.set_num_threads(1)  # A spare with more cores would otherwise round its sums differently.
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(FEATURES, 64),
        torch.nn.Tanh(),
        torch.nn.Dropout(0.1),
        torch.nn.Linear(64, 1),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parallel_model = DistributedDataParallel(model)
    # DDP rearranges its gradient buffers after its first pass, which changes how the sums of three
    # or more ranks are rounded. This throwaway pass lets every real step see the same arrangement.
    parallel_model(torch.zeros(BATCH_SIZE, FEATURES)).sum().backward()

    done = load(args.checkpoint, model, optimizer)
    if is_first:
        print(f"starting after step {done}", flush=True)
    for step in range(done + 1, args.steps + 1):
        inputs, targets = make_batch(step)
        loss = torch.nn.functional.mse_loss(parallel_model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if is_first and (step % args.save_every == 0 or step == args.steps):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            save(args.checkpoint, state)
            print(f"saved step {step}, loss {loss.item():.4f}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
