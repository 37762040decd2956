//! Waiting for an account to be aborted.
//!
//! A listener looks for an abort and leaves its waker in one hold of the ledger's lock, and an
//! abort takes the wakers under that lock too. So a listener either sees the abort or is woken.

use super::ledger::Budget;
use super::tree::Tree;
use crate::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// The ledger's record of an [`AbortFuture`] that has been polled.
pub(super) struct AbortListener {
    node: usize,
    waker: Option<Waker>,
}

impl Tree {
    /// Marks a node as aborted, unless it is, and wakes the listeners on it and below it.
    pub fn abort(&mut self, node: usize, reason: &str) {
        self.nodes[node].aborted.get_or_insert_with(|| reason.into());
        let mut listeners = std::mem::take(&mut self.abort_listeners);
        for (_, listener) in &mut listeners {
            if self.is_within(listener.node, node) {
                self.wakeups.extend(listener.waker.take());
            }
        }
        self.abort_listeners = listeners;
    }
}

/// Resolves to the error of an abort of one node, or of a node above it.
pub(crate) struct AbortFuture {
    budget: Budget,
    /// Its place among the tree's listeners, from the first poll on.
    key: Option<usize>,
}

impl AbortFuture {
    pub fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), key: None }
    }
}

impl Future for AbortFuture {
    type Output = Error;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Error> {
        let Self { budget, key } = &mut *self;
        // Cloning and dropping a waker run the caller's code, so both happen outside the lock.
        let mut waker = Some(context.waker().clone());
        let mut tree = budget.lock();
        if let Some(error) = tree.abort_error(budget.id()) {
            return Poll::Ready(error);
        }
        let listeners = &mut tree.abort_listeners;
        let key = *key.get_or_insert_with(|| {
            listeners.insert(AbortListener { node: budget.id(), waker: None })
        });
        std::mem::swap(&mut listeners[key].waker, &mut waker);
        Poll::Pending
    }
}

impl Drop for AbortFuture {
    fn drop(&mut self) {
        // The binding keeps the waker until the lock has been released.
        let _listener = self.key.map(|key| self.budget.lock().abort_listeners.remove(key));
    }
}
