//! How scans and writers take turns, so that what fits alone finishes in company.
//!
//! Fetches, edits, rewrites, exports and imports are such work too, in every format.
//!
//! Such work alternates *steps* and pauses. A step is what happens within one call, such as decoding
//! a batch or encoding a segment. It runs none of the caller's computations, and waits for no
//! other caller, so it ends soon. In a pause, the work holds only what it can
//! [give back](Pausable::give_back), and any request that needs that memory takes it (`paused`).
//!
//! A step has up to three [attempts](Attempt):
//!
//! 1. It runs beside other steps. Almost always that is all.
//! 2. If it is refused memory, it stops where it can go on from, pauses, and waits at the `gate` to
//!    run alone. All other work is paused by then, so it can have all of their memory. While a holder
//!    of revocable memory owes an answer, it waits for that outside the gate, and does this again.
//! 3. If it is refused again, it waits for the loads that the store's threads had begun for the others,
//!    and tries once more. Only this refusal is an error, since no other scan or writer had a part in it.
//!
//! Nobody waits at the gate while holding what a step needs, and no step waits for a pause to end.
//! So this works as well when one thread interleaves all the work as when each has a thread.
//!
//! A stream makes only the first attempt on the thread that polls it, and that
//! [without blocking](crate::sync::without_blocking). It has any step that needs more made on another.
//!
//! A needed request that blocks and is no part of a step, as for a chunk, gets the same second and third
//! attempts.

use super::account::AccountInner;
use super::calls::check_may_block;
use super::deadline::Deadline;
use super::gate::{Access, StepGate};
use super::paused::{Loss, PausedWork};
use super::request::{Reporting, Terms};
use super::shared::Pool;
use crate::budget::NodeId;
use crate::error::{ErrorKind, Result};
use crate::sync::{Mutex, ThreadWaker, Wait, blocking, drop_unlocked, now, would_block};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Poll, Waker, ready};

/// The state of a scan or a writer between its steps.
pub(crate) trait Pausable: Send + 'static {
    /// At least the heap that [`give_back`](Self::give_back) would free, and the pages that it would unpin.
    fn held_bytes(&self, loss: Loss) -> usize;

    /// Lets go of memory, such that the next step can still go on. It runs on the thread that wants
    /// that memory, so it must not ask for any, or block.
    fn give_back(&mut self, loss: Loss);

    /// Lets go of all its memory, since it is about to be dropped.
    fn discard(&mut self) {
        Loss::ALL.into_iter().for_each(|loss| self.give_back(loss));
    }
}

/// Work that holds nothing between its steps.
impl Pausable for () {
    fn held_bytes(&self, _: Loss) -> usize {
        0
    }

    fn give_back(&mut self, _: Loss) {}
}

/// Which run of a step this is; see the module's doc.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    InCompany,
    Alone,
    /// Nothing follows, so the step need not keep a way back, and should make do with what it gets.
    Last,
}

/// Owns some work, and runs its steps. The work must ask for memory on quiet terms, since this
/// reports the one refusal that is final.
pub(crate) struct Stepper<T: Pausable> {
    slot: Arc<Slot<T>>,
    /// Its number in the list of paused work, if it has been listed.
    pause: Option<u64>,
    terms: Terms,
}

/// Where paused work lies, within reach of other threads.
struct Slot<T> {
    /// The accounts that its memory is charged to.
    accounts: [Arc<AccountInner>; 2],
    /// Held only to take the work out, to put it back, and while it gives memory back.
    state: Mutex<SlotState<T>>,
}

struct SlotState<T> {
    /// `None` during a step.
    work: Option<Box<T>>,
    /// Set while a future waits for a load that the work holds. Giving back cancels that load.
    waker: Option<Waker>,
    /// Whether that has happened. The next step then blocks a thread on its load, or futures that keep
    /// cancelling each other's loads might never get a batch.
    was_interrupted: bool,
}

impl<T: Pausable> Stepper<T> {
    pub fn new(work: T, accounts: [Arc<AccountInner>; 2], terms: Terms) -> Self {
        accounts[0].pool.has_had_steps.store(true, Relaxed);
        let state = SlotState { work: Some(Box::new(work)), waker: None, was_interrupted: false };
        Self { slot: Arc::new(Slot { accounts, state: Mutex::new(state) }), pause: None, terms }
    }

    /// Runs one step. After a refusal, `attempt` must leave the work such that it can be run again.
    /// On a thread that [must not block](would_block) it is pending, with no wake-up to come, if it
    /// needs more than a first attempt.
    pub fn step<R>(
        &mut self,
        wait: Wait<'_>,
        mut attempt: impl FnMut(&mut T, Attempt, Wait<'_>) -> Poll<Result<R>>,
    ) -> Poll<Result<R>> {
        let Self { slot, pause, terms } = self;
        let pool = slot.pool();
        if matches!(wait, Wait::Block) {
            check_may_block()?;
        }
        let mut outcome = {
            // The work pauses before the permit drops, so whoever runs alone next finds it listed.
            let _permit = ready!(pool.gate.enter(Access::Shared, wait));
            let mut resumed = Resumed::new(slot, pause);
            if resumed.was_interrupted && would_block() {
                return Poll::Pending;
            }
            let wait = if resumed.was_interrupted { Wait::Block } else { wait };
            let outcome = attempt(resumed.work(), Attempt::InCompany, wait);
            if let (Poll::Pending, Wait::Wake(waker), Some(_)) = (&outcome, wait, &pool.jobs) {
                resumed.waker = Some(waker.clone());
            }
            ready!(outcome)
        };
        if may_succeed_alone(&outcome) {
            if would_block() {
                return Poll::Pending;
            }
            outcome = pool.run_alone(|which| {
                blocking(|wait| attempt(Resumed::new(slot, pause).work(), which, wait))
            });
        }
        Poll::Ready(outcome.inspect_err(|error| pool.report_refusal(error, *terms)))
    }

    /// Has the work give its memory back, and then changes it in a way that asks for none.
    pub fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        // Outside the gate, memory must go while it is listed. A step that runs alone would miss it.
        self.slot.state.lock().work.iter_mut().for_each(|work| work.give_back(Loss::Time));
        change(Resumed::new(&self.slot, &mut self.pause).work())
    }

    /// As [`step`](Self::step), for work that only ever blocks.
    pub fn step_blocking<R>(
        &mut self,
        mut attempt: impl FnMut(&mut T, Attempt) -> Result<R>,
    ) -> Result<R> {
        blocking(|wait| self.step(wait, |work, which, _| Poll::Ready(attempt(work, which))))
    }

    /// Uses the work as it lies, which costs only its own lock. Whoever wants its memory waits
    /// meanwhile, so `use_work` must be quick, ask for no memory, and leave it holding no more.
    #[inline]
    pub fn while_paused<R>(&mut self, use_work: impl FnOnce(&mut T) -> R) -> R {
        use_work(self.slot.state.lock().work.as_mut().expect("only its stepper takes it out"))
    }
}

impl<T: Pausable> Drop for Stepper<T> {
    fn drop(&mut self) {
        // As in `change`, the memory goes first.
        self.slot.state.lock().work.iter_mut().for_each(|work| work.discard());
        // Another thread may have a reference to the slot, so the work is taken out to be freed now.
        drop(Resumed::new(&self.slot, &mut self.pause).work.take());
    }
}

impl<T> Slot<T> {
    fn pool(&self) -> &Arc<Pool> {
        &self.accounts[0].pool
    }
}

impl<T: Pausable> PausedWork for Slot<T> {
    fn is_within(&self, node: NodeId) -> bool {
        self.accounts.iter().flat_map(|account| account.nodes_on_path()).any(|it| it == node)
    }

    fn give_back(&self, loss: Loss) {
        let mut state = self.state.lock();
        state.work.iter_mut().for_each(|work| work.give_back(loss));
        // A waker may poll on the spot, and that poll would wait for what this thread is doing.
        if let Some((waker, jobs)) = state.waker.take().zip(self.pool().jobs.as_ref()) {
            state.was_interrupted = true;
            jobs.wake(waker);
        }
    }
}

/// Work that is out of its slot. Dropping this pauses it again, even in a panic.
struct Resumed<'a, T: Pausable> {
    slot: &'a Arc<Slot<T>>,
    pause: &'a mut Option<u64>,
    work: Option<Box<T>>,
    waker: Option<Waker>,
    was_interrupted: bool,
}

impl<'a, T: Pausable> Resumed<'a, T> {
    fn new(slot: &'a Arc<Slot<T>>, pause: &'a mut Option<u64>) -> Self {
        if let Some(pause) = pause.take() {
            slot.pool().lock().paused.remove(pause);
        }
        let mut state = slot.state.lock();
        drop_unlocked(state.waker.take());
        let was_interrupted = std::mem::take(&mut state.was_interrupted);
        Self { slot, pause, work: state.work.take(), waker: None, was_interrupted }
    }

    fn work(&mut self) -> &mut T {
        self.work.as_mut().expect("only its stepper takes it out")
    }
}

impl<T: Pausable> Drop for Resumed<'_, T> {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        let bytes = Loss::ALL.map(|loss| work.held_bytes(loss));
        *self.slot.state.lock() =
            SlotState { work: Some(work), waker: self.waker.take(), was_interrupted: false };
        if bytes.iter().any(|&bytes| bytes > 0) {
            let mut state = self.slot.pool().lock();
            *self.pause = Some(state.paused.insert(self.slot, bytes));
            // A request that has gone to sleep during the step could not take this memory then.
            self.slot.accounts.iter().for_each(|account| state.ledger.wake_to_revoke(account.node));
        }
    }
}

/// Whether it failed for want of memory. With a full disk, that shows as chunks that cannot spill.
pub(super) fn may_succeed_alone<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(it) if matches!(it.kind(), ErrorKind::OutOfMemory | ErrorKind::DiskFull))
}

impl Pool {
    /// Makes the second and third attempts. The store's lock must not be held.
    #[cold]
    fn run_alone<T>(self: &Arc<Self>, mut attempt: impl FnMut(Attempt) -> Result<T>) -> Result<T> {
        let began = now();
        loop {
            let permit = blocking(|wait| self.gate.enter(Access::Alone, wait));
            let answers_before = self.lock().ledger.answer_count();
            #[cfg(test)]
            crate::machine::count("step alone");
            let outcome = attempt(Attempt::Alone);
            if !may_succeed_alone(&outcome) {
                return outcome;
            }

            let mut state = self.lock();
            let outlook = state.ledger.outlook_of_store();
            let is_answered = state.ledger.answer_count() != answers_before;
            // An answer that came during the attempt is worth another, whenever it was asked for.
            let asked_at = if is_answered { Some(began) } else { outlook.last_asked_at };
            let patience = state.ledger.revocation_patience();
            let deadline = asked_at.map(|asked_at| Deadline::for_answer(asked_at, began, patience));
            let Some(deadline) = deadline.filter(|it| !it.has_passed()) else {
                state.wait_for_earlier_disk_work(|_| true);
                return attempt(Attempt::Last);
            };
            drop(permit);
            if !is_answered {
                let thread = Arc::<ThreadWaker>::default();
                let waker = Waker::from(thread.clone());
                state.ledger.listen_for_answer(waker.clone());
                let wake_at = deadline.instant().into_iter().chain(outlook.ask_again_at).min();
                state = state.unlocked(|| thread.block_until(wake_at)).0;
                state.ledger.stop_listening_for_answer(&waker);
            }
        }
    }

    /// Makes a request that is no part of a step, such that other steps cannot fail it. `request` gets
    /// the terms to ask on, and after a failure must hold nothing that a step could wait for.
    pub(super) fn with_turn<T>(
        self: &Arc<Self>,
        terms: Terms,
        mut request: impl FnMut(Terms) -> Result<T>,
    ) -> Result<T> {
        let quiet = terms.reporting(Reporting::Never);
        let mut outcome = request(quiet);
        // A step that had a part in the refusal set the flag before it took the store's lock.
        if may_succeed_alone(&outcome)
            && self.has_had_steps.load(Relaxed)
            && !StepGate::is_thread_inside()
            && !would_block()
        {
            outcome = self.run_alone(|_| request(quiet));
        }
        outcome.inspect_err(|error| self.report_refusal(error, terms))
    }
}
