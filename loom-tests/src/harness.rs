//! Running a model on a fresh store, and finding that store empty afterwards.

use crate::file::MemoryFile;
use forebay::{Account, Chunk, KIB, MIN_MEMORY, Store};
use loom::thread::JoinHandle;
use std::sync::mpsc;

/// The length of a model's chunks: whole pages, whether those are of 4 or 16 KiB.
pub const LEN: usize = 16 * KIB;

/// The most preemptions in one execution, unless `LOOM_MAX_PREEMPTIONS` is set.
const PREEMPTIONS: usize = 5;

/// Loom's default stack is too small for the buffer of a spill write. It counts in words.
const STACK_WORDS: usize = 64 << 10;

/// The body of a store's thread. Under loom it runs the jobs that are queued, and returns.
pub type Worker = Box<dyn FnOnce() + Send>;

/// Runs `body` in every interleaving, on a store with no threads.
pub fn model(body: impl Fn(&Store) + Copy + Send + Sync + 'static) {
    model_on(MemoryFile::default, body);
}

/// As [`model`], with a spill file of the caller's choice.
pub fn model_on(file: fn() -> MemoryFile, body: impl Fn(&Store) + Copy + Send + Sync + 'static) {
    explore_plain(PREEMPTIONS, file, body);
}

/// As [`model`] with at most three preemptions, for a body with too many steps for more.
pub fn shallow_model(body: fn(&Store)) {
    explore_plain(3, MemoryFile::default, body);
}

/// As [`model`] with at most two preemptions, for a body that scans or writes a table.
pub fn brief_model(body: fn(&Store)) {
    explore_plain(2, MemoryFile::default, body);
}

fn explore_plain(
    preemptions: usize,
    file: fn() -> MemoryFile,
    body: impl Fn(&Store) + Copy + Send + Sync + 'static,
) {
    explore(preemptions, move || {
        let store = Store::builder().memory(MIN_MEMORY).threads(0).spill_file(file());
        let store = store.build().unwrap();
        body(&store);
        assert_empty(&store);
    });
}

/// As [`model`], on a store with one thread, which `body` starts once it has queued a job.
pub fn model_with_worker(body: fn(&Store, Worker)) {
    explore_with_worker(PREEMPTIONS, body);
}

/// As [`model_with_worker`], with the bound of a [`shallow_model`].
pub fn shallow_model_with_worker(body: fn(&Store, Worker)) {
    explore_with_worker(3, body);
}

fn explore_with_worker(preemptions: usize, body: fn(&Store, Worker)) {
    explore(preemptions, move || {
        let (sender, workers) = mpsc::channel();
        let store = Store::builder().memory(MIN_MEMORY).spill_file(MemoryFile::default());
        let store = store.threads(1).spawn_with(move |worker| {
            sender.send(worker).unwrap();
            Ok(())
        });
        let store = store.build().unwrap();
        body(&store, workers.try_recv().unwrap());
        assert_empty(&store);
    });
}

/// Starts a loom thread with enough stack for the store's code.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(STACK_WORDS).spawn(body).unwrap()
}

/// As [`spawn`], for a thread that finds its work through a `Weak`. Loom cannot see that race, so
/// unless the new thread runs first, it finds nothing in every execution.
pub fn spawn_ahead<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let thread = spawn(body);
    loom::thread::yield_now();
    thread
}

/// An account that has room for so many chunks and their records, and not for one more.
pub fn account_for(store: &Store, chunks: usize) -> Account {
    store.account().child("model").limit(chunks * LEN + LEN / 2).open().unwrap()
}

/// A resident chunk of `mark`s with no disk copy.
pub fn chunk(account: &Account, mark: u8) -> Chunk {
    account.chunk_from(&[mark; LEN]).unwrap()
}

/// A chunk of `mark`s that is only on disk.
pub fn spilled_chunk(account: &Account, mark: u8) -> Chunk {
    let chunk = chunk(account, mark);
    account.spill().unwrap();
    assert!(!chunk.is_resident());
    chunk
}

/// Panics unless `bytes` are those of a chunk of `mark`s.
#[track_caller]
pub fn assert_marked(bytes: &[u8], mark: u8) {
    assert!(bytes == [mark; LEN], "these are not the bytes of chunk {mark}");
}

fn explore(preemptions: usize, execution: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || spawn(execution).join().unwrap());
}

fn assert_empty(store: &Store) {
    let stats = store.stats();
    assert_eq!((stats.used, stats.chunks, stats.disk_bytes), (0, 0, 0), "something stays charged");
}
