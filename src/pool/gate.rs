//! The gate that [steps](super::steps) pass: any number side by side, or one alone.
//!
//! It is a fair readers-writer lock that guards no data. Threads that cannot enter stand in one
//! queue, and whoever leaves admits as many from its front as may now be inside. So a step that wants
//! to run alone waits only for those that came before it.
//!
//! A future never stands in that queue, and is never inside between two polls. Nobody could tell when
//! it would be polled again, and the thread that should poll it may itself be waiting here. It is
//! woken when the queue has emptied, and tries again.
//!
//! The gate has a mutex of its own, which may be taken under the store's lock.

use crate::sync::{Mutex, ThreadWaker, Wait, wake_all};
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

#[cfg(not(forebay_loom))]
thread_local! {
    /// A waker or a `SpillFile` may start a step within a step, which must not wait for the outer one.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static IS_INSIDE: Cell<bool> = Cell::new(false);
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Shared,
    Alone,
}

#[derive(Default)]
pub(super) struct StepGate(Mutex<GateState>);

#[derive(Default)]
struct GateState {
    /// How many steps are inside.
    inside: usize,
    /// Whether the one that is inside must stay alone.
    is_closed: bool,
    threads: VecDeque<(Access, Arc<ThreadWaker>)>,
    futures: Vec<Waker>,
}

impl GateState {
    fn try_admit(&mut self, access: Access) -> bool {
        let may_enter = !self.is_closed && (access == Access::Shared || self.inside == 0);
        if may_enter {
            self.inside += 1;
            self.is_closed = access == Access::Alone;
        }
        may_enter
    }
}

/// Leaves the gate when it drops. It has no gate if its thread was inside one already.
pub(super) struct Permit<'a>(Option<&'a StepGate>);

impl StepGate {
    /// Whether this thread is inside the gate of any store.
    pub fn is_thread_inside() -> bool {
        IS_INSIDE.with(Cell::get)
    }

    pub fn enter(&self, access: Access, wait: Wait<'_>) -> Poll<Permit<'_>> {
        if Self::is_thread_inside() {
            return Poll::Ready(Permit(None));
        }
        // Cloning a waker runs the caller's code, so that comes before the lock.
        let future = match wait {
            Wait::Wake(waker) => Some(waker.clone()),
            Wait::Block => None,
        };
        let mut state = self.0.lock();
        if !(state.threads.is_empty() && state.try_admit(access)) {
            if let Some(waker) = future {
                state.futures.push(waker);
                return Poll::Pending;
            }
            let thread = Arc::<ThreadWaker>::default();
            state.threads.push_back((access, thread.clone()));
            drop(state);
            // Whoever wakes us has admitted us.
            thread.block_until(None);
        }
        IS_INSIDE.with(|is_inside| is_inside.set(true));
        Poll::Ready(Permit(Some(self)))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let Some(gate) = self.0 else { return };
        IS_INSIDE.with(|is_inside| is_inside.set(false));
        let mut state = gate.0.lock();
        state.inside -= 1;
        state.is_closed = false;
        while let Some(&(access, _)) = state.threads.front()
            && state.try_admit(access)
        {
            wake_all(state.threads.pop_front().map(|(_, thread)| thread.into()));
        }
        if state.threads.is_empty() && !state.is_closed {
            wake_all(std::mem::take(&mut state.futures));
        }
    }
}
