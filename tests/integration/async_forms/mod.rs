//! The async forms, on an executor with one thread, which must never touch the disk.

mod buffers;
#[cfg(feature = "arrow")]
mod changes;
mod computing;
mod records;
#[cfg(feature = "arrow")]
mod tables;
mod waiting;

use crate::support::disk::FakeDisk;
use crate::support::{noise, small};
use forebay::{Chunk, KIB, MIN_MEMORY, Store};
use futures_lite::future::{block_on, poll_once};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

/// A small store whose disk notes the requests that come from the thread that made it.
struct Rig {
    store: Store,
    disk: FakeDisk,
    requests_from_executor: Arc<AtomicUsize>,
    latch: Arc<Latch>,
}

/// While it is shut, every request of the disk blocks.
#[derive(Default)]
struct Latch {
    is_shut: Mutex<bool>,
    changed: Condvar,
}

impl Latch {
    fn set_shut(&self, is_shut: bool) {
        *self.is_shut.lock().unwrap() = is_shut;
        self.changed.notify_all();
    }

    fn pass(&self) {
        drop(self.changed.wait_while(self.is_shut.lock().unwrap(), |is_shut| *is_shut).unwrap());
    }
}

impl Rig {
    fn new() -> Self {
        let disk = FakeDisk::default();
        let requests_from_executor = Arc::new(AtomicUsize::new(0));
        let latch = Arc::new(Latch::default());
        let executor = thread::current().id();
        let (count, disk_latch) = (requests_from_executor.clone(), latch.clone());
        disk.on_request(move |_| {
            if thread::current().id() == executor {
                count.fetch_add(1, Relaxed);
            } else {
                disk_latch.pass();
            }
            Ok(usize::MAX)
        });
        // These tests run on machines of any speed, and no holder in them fails to answer.
        let store = small(2).revocation_patience(Duration::from_secs(60)).spill_file(disk.clone());
        Self { store: store.build().unwrap(), disk, requests_from_executor, latch }
    }

    /// Fills the memory with chunks that have no disk copy, so that any more needs a write.
    async fn fill(&self) -> Vec<Chunk> {
        let account = self.store.account().clone();
        let fill = move || {
            let chunk = |seed| account.chunk_from(&noise(seed, 64 * KIB)).unwrap();
            (0..MIN_MEMORY / (64 * KIB)).map(chunk).collect()
        };
        self.store.account().offload(fill).await
    }

    /// Checks that the disk was used, but never by the executor, and that nothing stays charged.
    #[track_caller]
    fn finish(self) {
        assert!(!self.disk.requests().is_empty(), "the test never reached the disk");
        assert_eq!(self.requests_from_executor.load(Relaxed), 0);
        block_on(self.store.account().clone().close_async()).unwrap();
        assert!(self.store.stats().peak <= self.store.stats().limit);
    }
}

/// Runs one task on this thread. That it must be `Send` tests that the futures in it are.
fn run<T: Send>(task: impl Future<Output = T> + Send) -> T {
    run_all([task]).remove(0)
}

struct TaskWaker {
    task: usize,
    woken: mpsc::Sender<usize>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        _ = self.woken.send(self.task);
    }
}

/// Runs tasks on this thread, polling each only when it is woken, so that a lost wake-up fails.
fn run_all<T, F: Future<Output = T> + Send>(tasks: impl IntoIterator<Item = F>) -> Vec<T> {
    let mut tasks: Vec<_> = tasks.into_iter().map(|task| Some(Box::pin(task))).collect();
    let mut outcomes: Vec<_> = tasks.iter().map(|_| None).collect();
    let (sender, woken) = mpsc::channel();
    let waker = |task| Waker::from(Arc::new(TaskWaker { task, woken: sender.clone() }));
    let wakers: Vec<_> = (0..tasks.len()).map(waker).collect();
    wakers.iter().for_each(Waker::wake_by_ref);
    let mut running = tasks.len();
    while running > 0 {
        let index = woken.recv_timeout(Duration::from_secs(120)).expect("no task was woken");
        let Some(task) = &mut tasks[index] else { continue };
        if let std::task::Poll::Ready(outcome) =
            task.as_mut().poll(&mut Context::from_waker(&wakers[index]))
        {
            outcomes[index] = Some(outcome);
            tasks[index] = None;
            running -= 1;
        }
    }
    outcomes.into_iter().flatten().collect()
}

/// Drops a future at its `polls`th poll, counted from 1, unless it is ready by then.
async fn cancel_at<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let mut polls_left = polls;
    std::future::poll_fn(|context| {
        polls_left -= 1;
        match future.as_mut().poll(context) {
            std::task::Poll::Pending if polls_left == 0 => std::task::Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

async fn is_pending(future: Pin<&mut impl Future>) -> bool {
    poll_once(future).await.is_none()
}

/// The threads of this process that make async calls.
#[cfg(target_os = "linux")]
fn call_threads() -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.flatten().flat_map(|task| std::fs::read_to_string(task.path().join("comm")));
    names.filter(|name| name.trim() == "forebay-call").count()
}
