//! Runs async work to its end from a synchronous call, namely DataFusion's `CacheFactory::create`.
//!
//! 1. The work is spawned as a task. If the caller is on a multi-threaded runtime, it goes there.
//!    Otherwise the caller is about to block its runtime's only thread, or has no runtime, so the
//!    work gets a runtime on a thread of its own.
//! 2. The caller's thread parks, and the task unparks it when it ends.
//!
//! The work may itself be waiting for the caller, for instance if it reads a source that the caller
//! feeds. The wait would then never end. So the caller gives up once the work's runtime has been
//! wholly idle for a while, and the work goes on in the background.

use crate::hand_off::block_in_place_if_allowed;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, Shared, poll_fn};
use futures::task::AtomicWaker;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

/// How long the work may be idle while other tasks are waiting for the caller's only thread. It is
/// short because one of those tasks may well be what feeds the work.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the work may be idle otherwise. Only the caller's own task is held up, so a slow source
/// is far likelier than a deadlock.
const LONG_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many times the caller checks for idleness within one timeout.
const IDLE_CHECKS_PER_TIMEOUT: u32 = 8;
/// The stack of a private runtime's thread. Planning recurses, so it gets as much as a main thread,
/// on which the caller could have planned the same query.
const STACK_BYTES: usize = 8 << 20;

/// The outcome of work that has been started. Dropping the last clone cancels the work.
pub type StartedWork<T> = Shared<BoxFuture<'static, Result<T, Arc<DataFusionError>>>>;

/// Starts `work`, and blocks until it has ended or seems to be waiting for the caller.
pub fn start_and_wait<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<StartedWork<T>> {
    let current = Handle::try_current().ok();
    let holds_up_tasks = current.as_ref().is_some_and(has_tasks);
    if let Some(runtime) = current.filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread) {
        let started = spawn(&runtime, work);
        block_in_place_if_allowed(|| wait(&started, &runtime, LONG_IDLE_TIMEOUT));
        return Ok(started);
    }
    let (keep_running, work_ended) = oneshot::channel::<()>();
    let runtime = start_private_runtime(work_ended)?;
    let started = spawn(&runtime, async move {
        let _keep_running = keep_running;
        work.await
    });
    wait(&started, &runtime, if holds_up_tasks { SHORT_IDLE_TIMEOUT } else { LONG_IDLE_TIMEOUT });
    Ok(started)
}

/// Starts a single-threaded runtime on a new thread. The thread ends when the sender of
/// `work_ended` has been dropped and the runtime has no task left. It waits for those because the
/// work may have started tasks that others use, such as a cache's fill or a connection.
fn start_private_runtime(work_ended: oneshot::Receiver<()>) -> Result<Handle> {
    // Tokio does not announce the end of a task, but it calls a hook whenever it runs out of work,
    // as it does after the last task. The hook wakes the thread's main future.
    let main_waker = Arc::new(AtomicWaker::new());
    let mut builder = Builder::new_current_thread();
    builder.enable_all().on_thread_park({
        let main_waker = main_waker.clone();
        move || {
            if !has_tasks(&Handle::current()) {
                main_waker.wake();
            }
        }
    });
    let last_task_ended = poll_fn(move |context| {
        main_waker.register(context.waker());
        if has_tasks(&Handle::current()) { Poll::Pending } else { Poll::Ready(()) }
    });

    let (send_handle, handle) = std::sync::mpsc::channel();
    let thread = thread::Builder::new().name("forebay-cache".into()).stack_size(STACK_BYTES);
    // A runtime must not be dropped within another, so it is built on its own thread too.
    thread.spawn(move || match builder.build() {
        Ok(runtime) => {
            _ = send_handle.send(Ok(runtime.handle().clone()));
            runtime.block_on(work_ended.then(|_| last_task_ended));
        }
        Err(error) => _ = send_handle.send(Err(error)),
    })?;
    Ok(handle.recv().map_err(|error| DataFusionError::External(error.into()))??)
}

fn has_tasks(runtime: &Handle) -> bool {
    runtime.metrics().num_alive_tasks() > 0
}

fn spawn<T: Clone + Send + Sync + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> StartedWork<T> {
    let _entered = runtime.enter();
    let task = SpawnedTask::spawn(work)
        .map(|joined| joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?);
    // The caller's task may have used up its cooperative budget. Tokio would then keep answering
    // `Pending`, even after the work had ended.
    tokio::task::coop::unconstrained(task).map(|outcome| outcome.map_err(Arc::new)).boxed().shared()
}

/// Blocks until the work ends, or until no worker of its runtime has run for `idle_timeout`.
///
/// The end of the work unparks this thread at once. The timer is only there to notice idleness, for
/// which Tokio has no event on a runtime that someone else built.
fn wait<T: Clone>(work: &StartedWork<T>, runtime: &Handle, idle_timeout: Duration) {
    let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
    let mut work = work.clone();
    let mut last_count = None;
    let mut idle_since = Instant::now();
    while work.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
        let count = park_count_if_idle(runtime);
        if count.is_none() || count != last_count {
            last_count = count;
            idle_since = Instant::now();
        } else if idle_since.elapsed() >= idle_timeout {
            return;
        }
        thread::park_timeout(idle_timeout / IDLE_CHECKS_PER_TIMEOUT);
    }
}

/// Returns `None` while any worker is running, and otherwise a count that changes whenever one has.
fn park_count_if_idle(runtime: &Handle) -> Option<u64> {
    let metrics = runtime.metrics();
    let counts = (0..metrics.num_workers()).map(|worker| metrics.worker_park_unpark_count(worker));
    // A worker's count is odd while it is parked.
    counts.map(|count| (count % 2 == 1).then_some(count)).sum()
}

/// A waker that unparks a thread.
struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
