"""Checks that spilling changes no byte that a GPU reads or writes. It needs torch with CUDA."""

import time

import numpy as np
import torch

import memguard

BLOCK_COUNT, BLOCK_ITEMS = 40, 8 << 20  # of float32, so 1.25 GiB


def blocks():
    return [torch.full([BLOCK_ITEMS], float(n)) for n in range(BLOCK_COUNT)]


def is_whole(found, added=0):
    return all(bool((each == n + added).all()) for n, each in enumerate(found))


def pageable_copies():
    kept = blocks()
    for each in kept:
        each.copy_(each.cuda() + 1)
    return is_whole(kept, 1)


def copies_beside_growth(host):
    """The device writes to `host` while the rest of the process goes to disk and back."""
    kept, device = [], torch.zeros(BLOCK_ITEMS, device="cuda")
    for n in range(BLOCK_COUNT):
        host.copy_(device.fill_(n), non_blocking=True)
        kept.append(torch.full([BLOCK_ITEMS], float(n)))
        torch.cuda.synchronize()
        if not bool((host == n).all()):
            return False
        if not bool((host.fill_(-n).to("cuda", non_blocking=True) == -n).all()):
            return False
    return is_whole(kept)


def pinned():
    return copies_beside_growth(torch.zeros(BLOCK_ITEMS).pin_memory())


def registered(host):
    runtime = torch.cuda.cudart()
    assert not int(runtime.cudaHostRegister(host.data_ptr(), host.nbytes, 0))
    try:
        return copies_beside_growth(host)
    finally:
        runtime.cudaHostUnregister(host.data_ptr())


def registered_in_ram():
    return registered(torch.from_numpy(np.ones(BLOCK_ITEMS, np.float32)))


def registered_on_disk():
    return registered(blocks()[0])


def data_loader():
    rows = torch.cat(blocks()).view(-1, 1 << 18)
    loader = torch.utils.data.DataLoader(rows, batch_size=4, num_workers=2, pin_memory=True)
    total = sum(batch.cuda(non_blocking=True).double().sum().item() for batch in loader)
    return total == BLOCK_ITEMS * sum(range(BLOCK_COUNT))


if __name__ == "__main__":
    (torch.ones(8, device="cuda") == 1).all().item()
    for case in (pageable_copies, pinned, registered_in_ram, registered_on_disk, data_loader):
        started_at = time.monotonic()
        try:
            with memguard.guard("+400MB", spill=True) as guard:
                verdict = "same" if case() else "DIFFERS"
        except memguard.BudgetExceeded as error:
            verdict = f"stopped: {error.report.advice}"
        seconds = time.monotonic() - started_at
        print(f"{case.__name__}: {verdict}, {seconds:.1f} s, {guard!r}", flush=True)
