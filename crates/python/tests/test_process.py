"""Signals, threads, forks, pickling and the terminal."""

import os
import pickle
import pty
import random
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

import pyarrow as pa
import pytest

import forebay
from forebay import Store


@pytest.mark.parametrize("call", ["cache", "sort", "append"])
def test_ctrl_c_stops_a_call_and_leaves_nothing_charged(store: Store, call: str) -> None:
    batch = pa.record_batch({"blob": [random.Random(row).randbytes(1000) for row in range(1000)]})
    table = store.cache(batch.slice(0, 0))
    before = store.stats()
    # Reading it runs no Python code, so only the library can see the signal.
    endless = pa.Table.from_batches([batch] * 5000)
    # A process that a script has started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    done = threading.Event()

    def interrupt_once_it_spills() -> None:
        # This thread runs only because the call has released the GIL.
        while not done.wait(0.005):
            if store.stats().disk_bytes > 0:
                return os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt_once_it_spills)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            match call:
                case "cache":
                    store.cache(endless)
                case "sort":
                    store.sort(endless, by="blob")
                case "append":
                    table.append(endless)
    finally:
        done.set()
        thread.join()
    assert (store.stats().used, store.stats().disk_bytes, len(table)) == (before.used, 0, 0)


def test_a_source_that_fails_leaves_nothing_charged(store: Store, orders: pa.Table) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        yield from orders.to_batches()
        raise ZeroDivisionError("the source's own words")

    before = store.stats().used
    with pytest.raises(ZeroDivisionError):
        store.cache(batches())
    with pytest.raises(forebay.SourceError, match="the source's own words"):
        store.cache(pa.RecordBatchReader.from_batches(orders.schema, batches()))
    assert store.stats().used == before


def test_pickling_is_refused_with_what_to_do_instead(store: Store, orders: pa.Table) -> None:
    with pytest.raises(TypeError, match="ticket.*export"):
        pickle.dumps(store.cache(orders))
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(store)


FORKS = """
import os, random, sys, pyarrow as pa, forebay
rows = pa.table({"blob": [random.Random(row).randbytes(4000) for row in range(4000)]})
store = forebay.Store(memory="8MiB")
table = store.cache(rows)
assert table.size().disk_only_bytes > 0
scan = iter(table)
first = next(scan)
if os.fork() == 0:
    for call in (table.to_pyarrow, table.free, store.close, scan.__next__, lambda: store.cache(rows)):
        try:
            call()
        except forebay.ForkError:
            continue
        sys.exit(f"{call} did not fail")
    assert first.to_pyarrow().equals(rows.slice(0, len(first)).to_batches()[0])
    with forebay.Store(memory="8MiB") as own:
        assert own.cache(rows).to_pyarrow().equals(rows)
    # The interpreter now drops every handle that the child inherited.
    sys.exit(0)
assert os.wait()[1] == 0
assert table.to_pyarrow().equals(rows)
"""


def test_a_forked_child_gets_an_error_and_harms_nothing() -> None:
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS], check=True, timeout=120)


SLOW_SOURCE = """
import time, pyarrow as pa, forebay
def batches():
    for _ in range(10):
        time.sleep(0.1)
        yield pa.record_batch({"n": [1]})
forebay.Store(memory="8MiB").cache(batches())
"""


def test_progress_is_shown_only_on_a_terminal() -> None:
    command = [sys.executable, "-W", "ignore", "-c", SLOW_SOURCE]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, check=True, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.write(terminal, b"end")
    assert b"Caching" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


def test_the_package_needs_none_of_the_other_libraries() -> None:
    program = """
import sys
sys.modules["pyarrow"] = None
import forebay, polars as pl
table = forebay.Store(memory="8MiB").cache(pl.DataFrame({"n": [2, 1]}))
assert table.to_polars().filter(pl.col("n") < 2).collect().item() == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)
