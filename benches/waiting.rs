//! How the time to serve a queue of `grow_async` calls grows with its length.
//!
//! Each call is from an account of its own, and wants more than half of the budget. So they are
//! served one at a time, and each refund has the whole rest of the queue behind it. A time covers
//! joining the queue, being woken, being granted and refunding.

mod support;

use forebay::{MIB, Reservation, Store};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

const BUDGET: usize = 64 * MIB;

/// Puts its task's index on the executor's list.
struct Ready {
    index: usize,
    list: Arc<Mutex<VecDeque<usize>>>,
}

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.list.lock().unwrap().push_back(self.index);
    }
}

/// Runs the futures on this thread, polling each only when it has been woken.
fn serve(store: &Store, waiters: usize) -> Duration {
    let list = Arc::new(Mutex::new(VecDeque::from_iter(0..waiters)));
    let task = |index| {
        let account = store.account().child("query").open().unwrap();
        let mut reservation: Reservation = account.reserve(0).unwrap();
        let future = async move {
            reservation.grow_async(BUDGET / 4 * 3, Duration::from_secs(600)).await.unwrap();
            // It holds the memory for one turn of the executor, as a task that used it would.
            futures_lite::future::yield_now().await;
        };
        Some((Box::pin(future), Waker::from(Arc::new(Ready { index, list: list.clone() }))))
    };
    let mut tasks = Vec::from_iter((0..waiters).map(task));

    let began = Instant::now();
    let next = || list.lock().unwrap().pop_front();
    while let Some(index) = next() {
        tasks[index].take_if(|(future, waker)| {
            future.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
        });
    }
    let took = began.elapsed();
    assert!(tasks.iter().all(Option::is_none), "a waiter was never woken");
    took
}

fn main() {
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let rounds = |waiters| {
        let store = &store;
        move |count| (0..count).map(|_| serve(store, waiters)).sum()
    };
    let ratio = support::median_ratio(rounds(10_000), rounds(1_000));
    let took = serve(&store, 10_000);
    println!("10,000 waiters take {ratio:.1} times as long as 1,000: {took:.1?} in all");
}
