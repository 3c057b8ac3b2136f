"""python_contract.py SCENE: the Python module as a rank sees it, under any launcher."""

import asyncio
import ctypes
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading

import upmi


def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"{call.__name__} raised no {kind.__name__}")


def data(job):
    ranks = range(job.size)
    uid = bytes(range(256)) * 40
    assert job.broadcast(uid if job.rank == 0 else None) == uid
    assert job.broadcast(b"" if job.rank == job.size - 1 else None, root=job.size - 1) == b""
    assert job.allgather(bytearray(job.rank)) == [bytes(rank) for rank in ranks]
    job.put("ключ", memoryview(b"\0%d" % job.rank))
    job.barrier()
    assert [job.get(rank, "ключ") for rank in ranks] == [b"\0%d" % rank for rank in ranks]
    assert raises(KeyError, job.get, 0, "absent").status == upmi.Status.ENOTFOUND
    assert raises(upmi.Error, job.get, job.size, "ключ").status == upmi.Status.EINVAL
    assert "encode()" in str(raises(TypeError, job.put, "key", "text"))
    raises(TypeError, job.allgather, {"no": "pickles"})
    raises(TypeError, job.allgather, memoryview((ctypes.py_object * 1)(None)))
    raises(TypeError, pickle.dumps, job)
    here = job.locality()
    assert here.local_ranks[here.local_rank] == job.rank
    assert tuple(node[0] for node in job.allgather(bytes([here.node]))) == here.node_of_rank


def threads(job):
    """The others come only once rank 0's second thread has run, while its first one waits."""
    def let_them_come():
        while threading.active_count() < 3 and job.size > 1:
            os.sched_yield()
        open("come", "w").close()

    if job.rank == 0:
        threading.Thread(target=let_them_come).start()
    else:
        while not os.path.exists("come"):
            os.sched_yield()
    job.barrier()


def requests(job):
    """The others come only once a second task of rank 0 has run, while its first one waits."""
    async def let_them_come(request):
        assert job.size == 1 or not request.done()
        open("requested", "w").close()

    async def await_twice(request):
        tasks = [asyncio.ensure_future(request) for _ in range(2)]
        if job.rank == 0:
            await asyncio.ensure_future(let_them_come(request))
        return await asyncio.gather(*tasks)

    while job.rank != 0 and not os.path.exists("requested"):
        os.sched_yield()
    everyone = [bytes(rank) for rank in range(job.size)]
    assert asyncio.run(await_twice(job.iallgather(bytes(job.rank)))) == [everyone] * 2
    job.put("polled", b"%d" % job.rank)
    barrier = job.ibarrier()
    assert select.select([barrier], [], [])[0] and barrier.done() and barrier.wait() is None
    assert job.get(job.size - 1, "polled") == b"%d" % (job.size - 1)
    raises(TypeError, job.iallgather, "text")
    raises(TypeError, pickle.dumps, barrier)


def workers(job):
    def work():
        assert "forked" in str(raises(upmi.Error, job.barrier))
        assert job.rank >= 0
        if job.method != "single":
            assert "forked" in str(raises(upmi.Error, upmi.Client))

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    child = os.fork()
    if child == 0:
        sys.exit(9)  # Through the with block, and the exit handlers.
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    job.barrier()


def everything(job):
    for scene in (data, threads, requests, workers):
        scene(job)
    print(f"rank {job.rank} of {job.size} through {job.method}\n", end="", flush=True)


def exception(job):
    job.barrier()
    if job.rank == job.size - 1:
        raise ValueError("no such device")
    job.barrier()
    signal.pause()


def abort(job):
    if job.rank == job.size - 1:
        print("last words")
        job.abort(7, "giving up")
    job.barrier()


def abort_in_thread(job):
    """The block ends while the abort waits for the output."""
    begun = threading.Event()

    class Stalled:
        def flush(self):
            if threading.current_thread() is not threading.main_thread():
                begun.set()
                threading.Event().wait()

    sys.stdout = Stalled()
    threading.Thread(target=job.abort, args=(7, "giving up"), daemon=True).start()
    begun.wait()


def wait(job, barrier=upmi.Client.barrier):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if job.rank == 0:
        print(f"waiting in {os.getpid()}", flush=True)
        barrier(job)
    signal.pause()


def wait_for_request(job):
    wait(job, lambda job: job.ibarrier().wait())


def exit_beside_request(job):
    while job.rank != 0 and not os.path.exists("requested"):
        os.sched_yield()
    job.ibarrier()
    open("requested", "w").close()
    sys.exit(0)


def await_request(job):
    async def barrier():
        await job.ibarrier()

    wait(job, lambda _: asyncio.run(barrier()))


def get_behind_request(job):
    wait(job, lambda job: (job.ibarrier(), job.get(0, "key")))


if sys.argv[1].startswith("unclosed-"):
    globals()[sys.argv[1].partition("-")[2]](upmi.Client())
else:
    with upmi.Client() as client:
        globals()[sys.argv[1]](client)
