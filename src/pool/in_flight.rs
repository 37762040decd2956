//! The store's own work that is under way, which may keep freed data charged a little longer.
//!
//! There are three kinds:
//!
//! - *Disk work*: a write, a background load, or the dropping of a partition. It holds the chunks
//!   that it moves. It is listed under the store's lock.
//! - An *inspection*: a snapshot or a health report. It holds every dataset while it looks at it.
//!   Inspections have a lock of their own.
//! - An *abandoned call*: one that was [made for a future](super::calls) which has been dropped.
//!
//! Whoever drops the last handle on some data, and wants to see it refunded, calls
//! [`Pool::wait_for_earlier_work`]. That first waits for the abandoned calls. It then waits until no
//! inspection runs, and holds new ones back meanwhile, since overlapping ones could pass a dataset on for ever. By then the data's chunks
//! have no owner, so no later disk work can pick them up, and it waits only for the work that has
//! begun.
//!
//! Work must therefore be registered before it takes hold of anything, and until it has let go.

use super::guard::PoolGuard;
use super::shared::Pool;
use crate::budget::NodeId;
use crate::sync::{Condvar, Mutex, thread};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct DiskWorkList {
    next_number: u64,
    /// The numbers of the disk work under way, which ascend in the order that it began, and the
    /// thread that does each.
    under_way: Vec<(u64, thread::ThreadId)>,
}

/// Registers disk work until it drops. Dropping it takes the store's lock.
pub(super) struct DiskWork<'a> {
    pool: &'a Arc<Pool>,
    number: u64,
}

impl<'a> PoolGuard<'a> {
    pub(super) fn begin_disk_work(&mut self) -> DiskWork<'a> {
        let number = self.disk_work.next_number;
        self.disk_work.next_number += 1;
        self.disk_work.under_way.push((number, thread::current().id()));
        DiskWork { pool: self.pool, number }
    }

    /// Blocks until the disk work that is under way now has ended, for as long as that `matters`.
    pub(super) fn wait_for_earlier_disk_work(mut self, mut matters: impl FnMut(&mut Self) -> bool) {
        let first_later = self.disk_work.next_number;
        // A waker that polls on the spot may have brought this thread here from within its own work.
        let this_thread = thread::current().id();
        let is_awaited =
            |&(number, thread): &(u64, _)| number < first_later && thread != this_thread;
        while self.disk_work.under_way.iter().any(is_awaited) && matters(&mut self) {
            self = self.wait_for_chunks();
        }
    }
}

impl Drop for DiskWork<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.disk_work.under_way.retain(|&(number, _)| number != self.number);
        state.notify_chunks_changed();
    }
}

impl Pool {
    /// Blocks until no work can hold data that was freed before the call, or `node` holds nothing.
    pub fn wait_for_earlier_work(self: &Arc<Self>, node: NodeId) {
        let first_later = self.call_threads.first_unawaitable();
        self.call_threads.wait_for_abandoned(first_later, || self.lock().ledger.used(node) > 0);
        self.inspections.wait_until_none();
        self.lock().wait_for_earlier_disk_work(|state| state.ledger.used(node) > 0);
    }
}

#[derive(Default)]
pub(crate) struct Inspections {
    state: Mutex<InspectionsState>,
    /// Signalled when an inspection ends, and when inspections may start again.
    changed: Condvar,
}

#[derive(Default)]
struct InspectionsState {
    /// The thread of each inspection under way.
    inspectors: Vec<thread::ThreadId>,
    /// How many threads wait for the inspections to end.
    waiting_for_end: usize,
}

impl Inspections {
    /// Blocks while another thread waits for the earlier inspections to end.
    pub fn begin(&self) -> Inspection<'_> {
        let thread = thread::current().id();
        let mut state = self.state.lock();
        while state.waiting_for_end > 0 && !state.inspectors.contains(&thread) {
            state = self.changed.wait(state);
        }
        state.inspectors.push(thread);
        Inspection { inspections: self, thread }
    }

    fn wait_until_none(&self) {
        let mut state = self.state.lock();
        // An inspection that drops a dataset runs the destructors of what its rebuild function has
        // captured. If one of those has called us, we must not wait for that inspection.
        if state.inspectors.is_empty() || state.inspectors.contains(&thread::current().id()) {
            return;
        }
        state.waiting_for_end += 1;
        while !state.inspectors.is_empty() {
            state = self.changed.wait(state);
        }
        state.waiting_for_end -= 1;
        self.changed.notify_all(&state);
    }
}

/// Registers an inspection until it drops.
pub(crate) struct Inspection<'a> {
    inspections: &'a Inspections,
    thread: thread::ThreadId,
}

impl Drop for Inspection<'_> {
    fn drop(&mut self) {
        let mut state = self.inspections.state.lock();
        if let Some(own) = state.inspectors.iter().position(|&thread| thread == self.thread) {
            state.inspectors.swap_remove(own);
        }
        self.inspections.changed.notify_all(&state);
    }
}
