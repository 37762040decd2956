//! The threads that make blocking calls for futures.
//!
//! They are not the store's workers, since a call may wait for a worker's load. They start when
//! calls come, and end when they have been idle for a second.
//!
//! Calls wait in a queue, and only a few run at once, since each thread costs a stack and an arena of
//! `malloc`. But a running call may be waiting for one that is queued: for a change of a table, say,
//! whose edit has made an async call of its own. So while calls are queued one thread stays *spare*.
//! If no call has started for a while it takes one, and another thread becomes the spare.
//!
//! A call that waits for a holder of revocable memory does so only for a limited time, and the
//! holder's answer must not stand behind it. So the calls of holders have a [`Lane`] of their own.
//!
//! Each lane has a mutex, which covers only its queue and its counts. No other lock is taken under it.

use crate::sync::{Condvar, Mutex, MutexGuard, is_clock_real, now, outside_attempt, thread};
use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// One more call may run once the queue has not moved for this long.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);

/// How many calls of a lane run at once while its queue moves. Calls encode and sort, so this
/// follows the processors, but a few are needed in any case to keep a disk busy.
static USUAL_CONCURRENCY: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).clamp(4, 16));

/// Rust's default. Loom's is too small for the buffer of a spill write, and it counts in words.
const STACK_SIZE: usize = if cfg!(forebay_loom) { 64 << 10 } else { 2 << 20 };

#[cfg(not(forebay_loom))]
thread_local! {
    static IS_CALL_THREAD: Cell<bool> = const { Cell::new(false) };
    /// Set by [`CallThreads::run_after_abandoned`]: the address of those threads, and its `first_later`.
    static STARTED_AFTER: Cell<Option<(usize, u64)>> = const { Cell::new(None) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static IS_CALL_THREAD: Cell<bool> = Cell::new(false);
    static STARTED_AFTER: Cell<Option<(usize, u64)>> = Cell::new(None);
}

/// A call, with the delivery of its outcome. It does not panic.
pub(super) type Work = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    General,
    /// For the calls of a holder of revocable memory, any of which may answer a revocation.
    Holders,
}

/// The call threads of one store.
#[derive(Default)]
pub(super) struct CallThreads {
    lanes: [LaneQueue; 2],
    abandoned: Mutex<AbandonedCalls>,
    /// Signalled when an abandoned call has let go of all that it held.
    abandoned_ended: Condvar,
}

#[derive(Default)]
struct LaneQueue {
    state: Mutex<LaneState>,
    /// Signalled for a spare thread when calls are queued, and when the store is gone.
    changed: Condvar,
}

#[derive(Default)]
struct LaneState {
    queue: VecDeque<Work>,
    running: usize,
    /// Threads that run no call, with those that are being started.
    spare: usize,
    /// How many more calls than usual may run, since the queue has stalled.
    extra: usize,
    /// When a call last started.
    moved_at: Option<Instant>,
    is_store_gone: bool,
}

#[derive(Default)]
struct AbandonedCalls {
    next_number: u64,
    under_way: BTreeSet<u64>,
}

/// Registers a call that nobody waits for any more, until it drops. Such a call may keep freed data
/// charged, so closing an account waits for it.
pub(super) struct AbandonedCall {
    threads: Arc<CallThreads>,
    number: u64,
}

impl CallThreads {
    pub fn submit(self: &Arc<Self>, lane: Lane, work: Work) {
        let mut state = self.lanes[lane as usize].state.lock();
        state.queue.push_back(work);
        // The simulation has one thread, and decides for itself when a call runs.
        if is_clock_real() || cfg!(forebay_loom) {
            self.ensure_spare_thread(lane, state);
        }
    }

    /// Starts a thread outside the lanes, for a call that waits for the caller's own task.
    pub fn start_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let builder = thread::Builder::new().name("forebay-call".into()).stack_size(STACK_SIZE);
        let body = move || {
            IS_CALL_THREAD.with(|is_call_thread| is_call_thread.set(true));
            work();
        };
        builder.spawn(body).map(drop)
    }

    /// Has some thread look at the queue, unless that is empty, and releases the lock.
    fn ensure_spare_thread(self: &Arc<Self>, lane: Lane, mut state: MutexGuard<'_, LaneState>) {
        let queue = &self.lanes[lane as usize];
        if state.queue.is_empty() {
            return;
        }
        if state.spare > 0 {
            return queue.changed.notify_one(&state);
        }
        state.spare += 1;
        drop(state);
        let threads = self.clone();
        if Self::start_thread(move || threads.serve(lane)).is_ok() {
            return;
        }
        // The system has no thread for us. Unless another will come back for the calls, we make them.
        let mut state = queue.state.lock();
        state.spare -= 1;
        while state.running == 0
            && let Some(work) = state.queue.pop_front()
        {
            drop(state);
            outside_attempt(work);
            state = queue.state.lock();
        }
    }

    /// A thread's body. It begins as a spare one.
    fn serve(self: &Arc<Self>, lane: Lane) {
        let queue = &self.lanes[lane as usize];
        let mut idle_since = now();
        let mut state = queue.state.lock();
        loop {
            let timeout = if state.queue.is_empty() {
                let timeout = IDLE_TIMEOUT.saturating_sub(now() - idle_since);
                // Loom's clock stands still, so there a thread that slept would never end.
                if timeout.is_zero() || state.is_store_gone || cfg!(forebay_loom) {
                    break;
                }
                timeout
            } else if let Some(timeout) = state.time_until_next_start() {
                timeout
            } else {
                let work = state.start_call();
                self.ensure_spare_thread(lane, state);
                work();
                idle_since = now();
                state = queue.state.lock();
                state.running -= 1;
                state.spare += 1;
                continue;
            };
            state = queue.changed.wait_at_most(state, Some(timeout));
        }
        state.spare -= 1;
        state.extra = state.extra.saturating_sub(1);
    }

    /// Ends the idle threads now.
    pub fn close(&self) {
        for queue in &self.lanes {
            let mut state = queue.state.lock();
            state.is_store_gone = true;
            queue.changed.notify_all(&state);
        }
    }

    pub fn register_abandoned(self: &Arc<Self>) -> AbandonedCall {
        let mut abandoned = self.abandoned.lock();
        let number = abandoned.next_number;
        abandoned.next_number += 1;
        abandoned.under_way.insert(number);
        AbandonedCall { threads: self.clone(), number }
    }

    /// The number of the next call to be abandoned, for [`wait_for_abandoned`](Self::wait_for_abandoned).
    pub fn next_abandoned(&self) -> u64 {
        self.abandoned.lock().next_number
    }

    /// Runs a call that was started when `first_later` was the [next](Self::next_abandoned) number.
    pub fn run_after_abandoned<T>(&self, first_later: u64, call: impl FnOnce() -> T) -> T {
        struct Restore(Option<(usize, u64)>);

        impl Drop for Restore {
            fn drop(&mut self) {
                STARTED_AFTER.with(|started_after| started_after.set(self.0));
            }
        }

        let ours = Some((std::ptr::from_ref(self).addr(), first_later));
        let _restore = Restore(STARTED_AFTER.with(|started_after| started_after.replace(ours)));
        call()
    }

    /// This thread may wait for the abandoned calls before this number. A call thread may be making one
    /// itself, so it waits only for those that it knows to be older than its call.
    pub fn first_unawaitable(&self) -> u64 {
        if !IS_CALL_THREAD.with(Cell::get) {
            return self.next_abandoned();
        }
        match STARTED_AFTER.with(Cell::get) {
            Some((threads, first_later)) if threads == std::ptr::from_ref(self).addr() => {
                first_later
            }
            _ => 0,
        }
    }

    /// Blocks until the abandoned calls before `first_later` have ended, for as long as that `matters`.
    pub fn wait_for_abandoned(&self, first_later: u64, matters: impl Fn() -> bool) {
        let count_earlier = |calls: &AbandonedCalls| calls.under_way.range(..first_later).count();
        loop {
            let earlier = count_earlier(&self.abandoned.lock());
            // `matters` takes the store's lock, so it runs outside ours.
            if earlier == 0 || !matters() {
                return;
            }
            #[cfg(test)]
            if !is_clock_real() && self.run_one() {
                continue;
            }
            let mut abandoned = self.abandoned.lock();
            while count_earlier(&abandoned) == earlier {
                abandoned = self.abandoned_ended.wait(abandoned);
            }
        }
    }

    /// For the simulation: makes the oldest call on this thread, and says whether there was one.
    #[cfg(test)]
    pub fn run_one(&self) -> bool {
        let work = self.lanes.iter().rev().find_map(|lane| lane.state.lock().queue.pop_front());
        work.map(|work| work()).is_some()
    }
}

impl LaneState {
    /// `None` if the first call in the queue may start now.
    fn time_until_next_start(&self) -> Option<Duration> {
        if self.running < *USUAL_CONCURRENCY + self.extra {
            return None;
        }
        let stalled_for = now() - self.moved_at?;
        STALL_TIMEOUT.checked_sub(stalled_for).filter(|timeout| !timeout.is_zero())
    }

    fn start_call(&mut self) -> Work {
        self.spare -= 1;
        self.running += 1;
        self.extra = self.extra.max(self.running.saturating_sub(*USUAL_CONCURRENCY));
        self.moved_at = Some(now());
        self.queue.pop_front().expect("the caller has seen it")
    }
}

impl Drop for AbandonedCall {
    fn drop(&mut self) {
        let mut abandoned = self.threads.abandoned.lock();
        abandoned.under_way.remove(&self.number);
        self.threads.abandoned_ended.notify_all(&abandoned);
    }
}
