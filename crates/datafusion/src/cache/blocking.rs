//! Running async work from a call that is not async, which DataFusion's `CacheFactory` is not.
//!
//! On a multi-threaded runtime the work is a task of that runtime. The caller of any other runtime
//! is about to block its only thread, so the work gets a runtime on a thread of its own.
//!
//! The work may be waiting for the caller, as a source does that the caller's task or thread
//! feeds. Blocking would then never end. So the wait gives up once the work's runtime has been
//! wholly idle for a while, and the work goes on in the background.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, Shared};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

/// How long the work may be idle while other tasks wait for the caller's only thread, since one of
/// them may well be feeding it.
const SHORT_PATIENCE: Duration = Duration::from_secs(3);
/// How long otherwise. Only the caller's own task is held up, so a slow source is far likelier.
const LONG_PATIENCE: Duration = Duration::from_secs(30);
/// How often a runtime of the work's own looks whether its last task has ended.
const LINGER: Duration = Duration::from_millis(100);
/// That of a main thread, on which the caller could have planned the same query.
const STACK_BYTES: usize = 8 << 20;

/// Work that has been started. Dropping its last clone cancels it.
pub type Started<T> = Shared<BoxFuture<'static, Result<T, Arc<DataFusionError>>>>;

/// Starts `work`, and blocks until it has ended or seems to be waiting for the caller.
pub fn run_now<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Started<T>> {
    let current = Handle::try_current().ok();
    let holds_up_tasks = current.as_ref().is_some_and(|it| it.metrics().num_alive_tasks() > 0);
    if let Some(runtime) = current.filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread) {
        let started = spawn(&runtime, work);
        off_the_worker(|| wait(&started, &runtime, LONG_PATIENCE));
        return Ok(started);
    }
    let (keep_running, stopped) = oneshot::channel::<()>();
    let (give_runtime, runtime) = std::sync::mpsc::channel();
    let thread = thread::Builder::new().name("forebay-cache".into()).stack_size(STACK_BYTES);
    // A runtime cannot be dropped within another, so it is made on its own thread too.
    thread.spawn(move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            _ = give_runtime.send(Ok(runtime.handle().clone()));
            runtime.block_on(async {
                _ = stopped.await;
                // The work may have started what others use, such as a fill or a connection.
                while runtime.metrics().num_alive_tasks() > 0 {
                    tokio::time::sleep(LINGER).await;
                }
            });
        }
        Err(error) => _ = give_runtime.send(Err(error)),
    })?;
    let runtime = runtime.recv().map_err(|error| DataFusionError::External(error.into()))??;
    let started = spawn(&runtime, async move {
        let _keep_running = keep_running;
        work.await
    });
    wait(&started, &runtime, if holds_up_tasks { SHORT_PATIENCE } else { LONG_PATIENCE });
    Ok(started)
}

fn spawn<T: Clone + Send + Sync + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Started<T> {
    let _entered = runtime.enter();
    let task = SpawnedTask::spawn(work)
        .map(|joined| joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?);
    // The caller's task may have used up its turn, and tokio would then not report the outcome.
    tokio::task::coop::unconstrained(task).map(|outcome| outcome.map_err(Arc::new)).boxed().shared()
}

/// Hands the other tasks of this worker thread, if it is one, to another thread while `block` runs.
fn off_the_worker(block: impl Fn()) {
    if tokio::task::try_id().is_none() {
        return block();
    }
    // A task of a `LocalSet` is on no worker. Tokio tells of that only by panicking at once,
    // which the process's panic hook sees.
    let mut has_begun = false;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        tokio::task::block_in_place(|| {
            has_begun = true;
            block();
        });
    }));
    match outcome {
        Err(panic) if has_begun => resume_unwind(panic),
        Err(_) => block(),
        Ok(()) => {}
    }
}

/// Blocks until the work ends, or until no worker of its runtime has woken for `patience`.
fn wait<T: Clone>(work: &Started<T>, runtime: &Handle, patience: Duration) {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut work = work.clone();
    let (mut seen, mut seen_at) = (None, Instant::now());
    while work.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
        let now = idle_state(runtime);
        if now.is_none() || now != seen {
            (seen, seen_at) = (now, Instant::now());
        } else if seen_at.elapsed() >= patience {
            return;
        }
        thread::park_timeout(patience / 8);
    }
}

/// `None` while any worker runs, and otherwise a number that changes whenever one has run.
fn idle_state(runtime: &Handle) -> Option<u64> {
    let metrics = runtime.metrics();
    let counts = (0..metrics.num_workers()).map(|worker| metrics.worker_park_unpark_count(worker));
    // A worker's count is odd while it is parked.
    counts.map(|count| (count % 2 == 1).then_some(count)).sum()
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
