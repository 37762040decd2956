//! The store's own work that is under way, which may keep freed data charged a little longer.
//!
//! There are two kinds:
//!
//! - *Disk work*: an eviction, a write or a background load. It holds the chunks that it moves.
//! - An *inspection*: a snapshot or a health report. It holds every dataset while it looks at it.
//!
//! Whoever drops the last handle on some data, and wants to see it refunded, calls
//! [`InFlight::wait_for_earlier`]. That first waits until no inspection runs, and holds new ones back
//! meanwhile, since overlapping ones could pass a dataset on for ever. By then the data's chunks have
//! no owner, so no later disk work can pick them up, and it waits only for the work that has begun.
//!
//! Work must therefore be registered before it takes hold of anything, and until it has let go.

use crate::sync::{Condvar, Mutex, thread};

#[derive(Default)]
pub(crate) struct InFlight {
    /// Taken after the pool's lock, and before the ledger's.
    state: Mutex<InFlightState>,
    /// Signalled when any work ends, and when inspections may start again.
    changed: Condvar,
}

#[derive(Default)]
struct InFlightState {
    next_number: u64,
    /// The numbers of the disk work under way, which ascend in the order that it began.
    disk_work: Vec<u64>,
    /// The thread of each inspection under way.
    inspectors: Vec<thread::ThreadId>,
    /// Threads that wait for the inspections to end.
    draining: usize,
}

impl InFlight {
    pub(super) fn begin_disk_work(&self) -> DiskWork<'_> {
        let mut state = self.state.lock();
        let number = state.next_number;
        state.next_number += 1;
        state.disk_work.push(number);
        DiskWork { in_flight: self, number }
    }

    /// Blocks while another thread waits for the earlier inspections to end.
    pub fn begin_inspection(&self) -> Inspection<'_> {
        let thread = thread::current().id();
        let mut state = self.state.lock();
        while state.draining > 0 && !state.inspectors.contains(&thread) {
            state = self.changed.wait(state);
        }
        state.inspectors.push(thread);
        Inspection { in_flight: self, thread }
    }

    /// Blocks until no work can hold data that was freed before the call, or until `is_refunded`.
    pub fn wait_for_earlier(&self, is_refunded: impl Fn() -> bool) {
        let mut state = self.state.lock();
        // An inspection that drops a dataset runs the destructors of what its rebuild function has
        // captured. If one of those has called us, we must not wait for that inspection.
        if !state.inspectors.is_empty() && !state.inspectors.contains(&thread::current().id()) {
            state.draining += 1;
            while !state.inspectors.is_empty() {
                state = self.changed.wait(state);
            }
            state.draining -= 1;
            self.changed.notify_all(&state);
        }
        let first_later = state.next_number;
        while state.disk_work.first().is_some_and(|&oldest| oldest < first_later) && !is_refunded()
        {
            state = self.changed.wait(state);
        }
    }
}

/// Registers disk work until it drops.
pub(super) struct DiskWork<'a> {
    in_flight: &'a InFlight,
    number: u64,
}

impl Drop for DiskWork<'_> {
    fn drop(&mut self) {
        let mut state = self.in_flight.state.lock();
        state.disk_work.retain(|&number| number != self.number);
        self.in_flight.changed.notify_all(&state);
    }
}

/// Registers an inspection until it drops.
pub(crate) struct Inspection<'a> {
    in_flight: &'a InFlight,
    thread: thread::ThreadId,
}

impl Drop for Inspection<'_> {
    fn drop(&mut self) {
        let mut state = self.in_flight.state.lock();
        if let Some(own) = state.inspectors.iter().position(|&thread| thread == self.thread) {
            state.inspectors.swap_remove(own);
        }
        self.in_flight.changed.notify_all(&state);
    }
}
