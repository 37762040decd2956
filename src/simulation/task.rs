//! A future that knows whether it has been woken, so that a lost wake-up shows.

use crate::Result;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Task {
    future: Pin<Box<dyn Future<Output = Result<()>>>>,
    woken: Arc<Woken>,
}

impl Task {
    pub fn new(future: impl Future<Output = Result<()>> + 'static) -> Self {
        Self { future: Box::pin(future), woken: Arc::new(Woken(AtomicBool::new(true))) }
    }

    /// Whether it is new, or has been woken since its last poll.
    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    pub fn poll(&mut self) -> Poll<Result<()>> {
        self.woken.0.store(false, Relaxed);
        self.future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.woken.clone())))
    }
}
