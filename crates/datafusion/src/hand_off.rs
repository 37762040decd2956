//! Blocking in one of DataFusion's synchronous calls, without holding up the runtime's other tasks.
//!
//! DataFusion asks for memory and writes its spill files in calls that cannot be awaited, and making room may need
//! the disk. So such a call is first tried without blocking. If it must wait, the thread *hands off* its place as a
//! worker of Tokio's to another, which goes on with its tasks. A single-threaded runtime has no other, and blocks.

use parking_lot::{Mutex, MutexGuard};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{thread, time::Duration};
use tokio::runtime::{Handle, RuntimeFlavor};

/// A lock that is held for longer than this is taken to be held across a wait for the disk.
const BRIEF_WAIT: Duration = Duration::from_millis(1);

thread_local! {
    /// Whether Tokio has refused a hand-off on this thread.
    static RUNS_LOCAL_SET: Cell<bool> = const { Cell::new(false) };
}

/// Makes a request for memory, which must change nothing if it fails.
pub fn request_memory<T>(mut request: impl FnMut() -> forebay::Result<T>) -> forebay::Result<T> {
    match forebay::without_blocking(&mut request) {
        (Err(_), true) => hand_off_and_block(request),
        (outcome, _) => outcome,
    }
}

/// Locks a mutex whose holder may be in [`request_memory`].
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock_for(BRIEF_WAIT).unwrap_or_else(|| hand_off_and_block(|| mutex.lock()))
}

/// Whether the runtime's other tasks can go on while this thread blocks.
pub fn is_multi_threaded() -> bool {
    Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Runs `block`, which waits for the disk or for memory, after a hand-off if that is safe to try.
pub fn hand_off_and_block<T>(block: impl FnOnce() -> T) -> T {
    // The wait ends without a hand-off too, so it is not worth a panic in a `LocalSet`. Nearly every one beside
    // such a runtime is on the main thread, which is never a worker. For any other, the panic must be one that can
    // be caught, and comes only once.
    let is_worth_trying = is_multi_threaded()
        && thread::current().name() != Some("main")
        && cfg!(panic = "unwind")
        && !RUNS_LOCAL_SET.get();
    if is_worth_trying { block_in_place_if_allowed(block) } else { block() }
}

/// Runs `block`, on a multi-threaded runtime. If this is a worker thread, its other tasks move to another thread
/// meanwhile, so `block` may wait for one of them.
pub fn block_in_place_if_allowed<T>(block: impl FnOnce() -> T) -> T {
    if tokio::task::try_id().is_none() {
        return block();
    }
    // `block_in_place` is not allowed in a task of a `LocalSet`. Tokio's only way to say so is to
    // panic before it calls the closure, which the process's panic hook also sees.
    let mut block = Some(block);
    let begin = || block.take().expect("it is called once")();
    match (catch_unwind(AssertUnwindSafe(|| tokio::task::block_in_place(begin))), block) {
        (Ok(value), _) => value,
        (Err(panic), None) => resume_unwind(panic),
        (Err(_), Some(not_begun)) => {
            RUNS_LOCAL_SET.set(true);
            not_begun()
        }
    }
}
