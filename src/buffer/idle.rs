//! Leaving a buffer's contents where another thread can answer a revocation for them.
//!
//! Between two calls a buffer is *idle*, and its owner may be running a scan or another buffer that
//! needs this one's memory. So a call that leaves memory above the minimum ends by putting the contents
//! in a *slot*, and the next call takes them out. A request that needs the memory finds the slot in the
//! store's list of [idle holders](IdleHolder), takes the contents out itself, and has them answer.
//!
//! ```text
//!              a call ends                 a request takes them
//! WithOwner  -------------->   Idle   --------------------------->  Answering
//!            <--------------          <---------------------------
//!             a call begins                 it has answered
//! ```
//!
//! The slot's mutex is held only to change that state, and may be taken under the store's lock. An owner
//! that finds the state `Answering` waits on the slot's condition variable. So the thread that answers
//! runs no waker until the state is `Idle` again, since a waker may run the owner on the spot.
//!
//! No revocation is missed. A request sets the holder's flag and then looks at the slot, and the owner
//! looks at the flag under the slot's mutex. So either the request finds the contents, or the owner
//! finds the flag and answers before its call returns. A thread that answers looks at the flag in the
//! same way before it puts the contents back.
//!
//! Contents that have only their minimum stay with the owner, and cost a call no lock.

use super::grant::MemoryGrant;
use super::poison::Poisonable;
use crate::account::Revocations;
use crate::error::Result;
use crate::pool::{AnswerStage, IdleHolder, IdleListing};
use crate::sync::{Condvar, Mutex, MutexGuard};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The contents of a buffer that has revocable memory.
pub(super) trait Revocable {
    fn grant(&self) -> &MemoryGrant;

    /// If memory is wanted back, gives some and answers. It may run on any thread, so it must load no
    /// block, and wait for no memory.
    fn answer_revocation(&mut self) -> Result<()>;
}

/// A buffer's contents, which others can answer for while it is idle.
pub(super) struct Reclaimable<T> {
    /// `None` while the slot, or a thread that answers, has them.
    with_owner: Option<Box<Poisonable<T>>>,
    slot: Arc<IdleSlot<T>>,
    /// `None` if the contents must stay on their owner's thread.
    listing: Option<IdleListing>,
}

pub(super) struct IdleSlot<T> {
    state: Mutex<SlotState<T>>,
    /// Signalled when the state stops being `Answering`.
    answered: Condvar,
    revocations: Revocations,
}

enum SlotState<T> {
    WithOwner,
    Idle(Box<Poisonable<T>>),
    Answering,
}

impl<T: Revocable> Reclaimable<T> {
    pub fn new(contents: T) -> Self
    where
        T: Send + 'static,
    {
        Self::shared_by(contents, |slot| Some(slot))
    }

    /// For contents whose type does not say that they can leave their thread. `share` gives their slot
    /// as one that any thread may use, or `None` to keep them with their owner.
    pub fn shared_by(
        contents: T,
        share: impl FnOnce(Arc<IdleSlot<T>>) -> Option<Arc<dyn IdleHolder>>,
    ) -> Self {
        let slot = Arc::new(IdleSlot {
            state: Mutex::new(SlotState::WithOwner),
            answered: Condvar::default(),
            revocations: contents.grant().revocations(),
        });
        let account = contents.grant().block_account();
        let listing = share(slot.clone()).map(|holder| account.list_idle_holder(holder));
        let mut this =
            Self { with_owner: Some(Box::new(Poisonable::new(contents))), slot, listing };
        this.go_idle();
        this
    }

    /// Runs one call of the buffer, and leaves it idle.
    #[inline]
    pub fn call<R>(&mut self, call: impl FnOnce(&mut Poisonable<T>) -> R) -> R {
        let outcome = call(self.resume());
        self.go_idle();
        outcome
    }

    /// A [call](Self::call) of one [step](Poisonable::run).
    #[inline]
    pub fn run<R>(&mut self, step: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.call(|contents| contents.run(step))
    }

    /// Lets others reach the contents, if they have anything to give.
    #[inline]
    pub fn go_idle(&mut self) {
        while self.listing.is_some()
            && let Some(contents) = &mut self.with_owner
            && has_surplus(contents)
        {
            let mut state = self.slot.state.lock();
            if !self.slot.revocations.is_requested() {
                *state = SlotState::Idle(self.with_owner.take().expect("the owner has them"));
                return;
            }
            drop(state);
            // The request may have looked during the call, and be waiting for this answer. A failure
            // poisons the contents, so the next call gives it.
            _ = contents.run(T::answer_revocation);
        }
    }
}

#[inline]
fn has_surplus(contents: &Poisonable<impl Revocable>) -> bool {
    contents.peek().is_some_and(|contents| contents.grant().has_surplus())
}

impl<T> Reclaimable<T> {
    /// The contents, which stay out of others' reach until they [go idle](Self::go_idle) again. Blocks
    /// while another thread is answering for them.
    #[inline]
    pub fn resume(&mut self) -> &mut Poisonable<T> {
        self.with_owner.get_or_insert_with(|| {
            match mem::replace(&mut *self.slot.lock_when_not_answering(), SlotState::WithOwner) {
                SlotState::Idle(contents) => contents,
                SlotState::WithOwner | SlotState::Answering => unreachable!("the slot has them"),
            }
        })
    }
}

impl<T> Drop for Reclaimable<T> {
    fn drop(&mut self) {
        // Another thread may have a reference to the slot, and the contents must be freed now.
        self.resume();
    }
}

impl<T> IdleSlot<T> {
    #[inline]
    fn lock_when_not_answering(&self) -> MutexGuard<'_, SlotState<T>> {
        let mut state = self.state.lock();
        while matches!(*state, SlotState::Answering) {
            state = self.answered.wait(state);
        }
        state
    }
}

impl<T: Revocable> IdleSlot<T> {
    /// As [`IdleHolder::answer_stage`].
    pub fn stage_of_answer(&self) -> Option<AnswerStage> {
        if !self.revocations.is_requested() {
            return None;
        }
        match *self.state.lock() {
            SlotState::WithOwner => None,
            SlotState::Idle(_) => Some(AnswerStage::NotBegun),
            SlotState::Answering => Some(AnswerStage::UnderWay),
        }
    }

    /// As [`IdleHolder::wait_for_answer`].
    pub fn wait_while_answering(&self) {
        drop(self.lock_when_not_answering());
    }

    /// As [`IdleHolder::answer`].
    pub fn answer_for_owner(&self) {
        let mut state = self.state.lock();
        let mut contents = match mem::replace(&mut *state, SlotState::Answering) {
            SlotState::Idle(contents) => contents,
            unchanged => return *state = unchanged,
        };
        loop {
            drop(state);
            // An error or a panic is the buffer's, and not this thread's. Either poisons the contents, which
            // frees their memory, and the owner learns of it in its next call.
            _ = catch_unwind(AssertUnwindSafe(|| contents.run(T::answer_revocation)));
            state = self.state.lock();
            // A request that has asked again since that answer is waiting for this thread.
            if !(self.revocations.is_requested() && has_surplus(&contents)) {
                break;
            }
        }
        *state = SlotState::Idle(contents);
        self.answered.notify_all(&state);
    }
}

impl<T: Revocable + Send> IdleHolder for IdleSlot<T> {
    fn answer_stage(&self) -> Option<AnswerStage> {
        self.stage_of_answer()
    }

    fn answer(&self) {
        self.answer_for_owner();
    }

    fn wait_for_answer(&self) {
        self.wait_while_answering();
    }
}
