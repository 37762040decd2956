//! Letting another thread spill an idle grouper, if its states allow that.
//!
//! A [`GroupState`] need not be `Send` or `'static`, and generic code cannot ask whether it is. So a
//! state says so with a [`ThreadSafe`], which only such a type can make. The unsafe code here turns that
//! proof back into the bounds, by invariant S11 of `SAFETY.md`.

#![allow(unsafe_code)]

use super::grouping::Grouping;
use super::state::GroupState;
use crate::buffer::grant::MemoryGrant;
use crate::buffer::idle::{IdleSlot, Reclaimable, Revocable};
use crate::error::Result;
use crate::pool::{AnswerStage, IdleHolder};
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem};

/// Proof that the state `S` may be used on any thread, for [`GroupState::THREAD_SAFE`].
// It is invariant in `S`, so that a proof for `&'static T` does not pass for a shorter borrow.
pub struct ThreadSafe<S>(PhantomData<fn(S) -> S>);

impl<S: Send + 'static> ThreadSafe<S> {
    /// The proof, in the form that the trait takes.
    pub const YES: Option<Self> = Some(Self(PhantomData));
}

impl<S> fmt::Debug for ThreadSafe<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ThreadSafe")
    }
}

/// The proofs for the states that Forebay provides. Each follows from those of its parts.
macro_rules! composite {
    ($(#[$doc:meta])* [$($generics:tt)*] $state:ty: $($part:ident)*) => {
        impl<$($generics)*> ThreadSafe<$state> {
            $(#[$doc])*
            pub(super) const IF_PARTS_ARE: Option<Self> =
                if true $(&& $part::THREAD_SAFE.is_some())* { Some(Self(PhantomData)) } else { None };
        }
    };
}

composite! {
    /// Plain data is `'static`, and has no invariant that another thread could break.
    [T: bytemuck::Pod] super::PodState<T>:
}
composite!([S: GroupState] Option<S>: S);
composite!([S: GroupState, const N: usize] [S; N]: S);
composite!([] ():);
composite!([A: GroupState, B: GroupState] (A, B): A B);
composite!([A: GroupState, B: GroupState, C: GroupState] (A, B, C): A B C);
composite!([A: GroupState, B: GroupState, C: GroupState, D: GroupState] (A, B, C, D): A B C D);
composite! {
    [A: GroupState, B: GroupState, C: GroupState, D: GroupState, E: GroupState]
    (A, B, C, D, E): A B C D E
}
composite! {
    [A: GroupState, B: GroupState, C: GroupState, D: GroupState, E: GroupState, F: GroupState]
    (A, B, C, D, E, F): A B C D E F
}

/// All that a grouper is charged for. `X` is what the grouper of batches keeps beside its groups.
pub(super) struct GrouperContents<S, X = ()> {
    pub extra: X,
    /// Last, so that its grant outlives what it pays for.
    pub grouping: Grouping<S>,
}

impl<S: GroupState, X> Revocable for GrouperContents<S, X> {
    fn grant(&self) -> &MemoryGrant {
        &self.grouping.memory().grant
    }

    fn answer_revocation(&mut self) -> Result<()> {
        self.grouping.answer_revocation()
    }
}

impl<S: GroupState, X: Send + 'static> GrouperContents<S, X> {
    /// Others can answer for the result if `S` is thread-safe.
    pub fn into_reclaimable(self) -> Reclaimable<Self> {
        Reclaimable::shared_by(self, |slot| {
            let holder: Arc<dyn IdleHolder + '_> = Arc::new(ProvenSlot(slot, S::THREAD_SAFE?));
            // SAFETY: this changes only a lifetime. `X` is `'static`, and the proof says that `S` is (S11).
            Some(unsafe { mem::transmute::<Arc<dyn IdleHolder + '_>, Arc<dyn IdleHolder>>(holder) })
        })
    }
}

struct ProvenSlot<S, X>(Arc<IdleSlot<GrouperContents<S, X>>>, ThreadSafe<S>);

/// Compiles only while nothing but `S` and `X` can keep a slot on its thread.
fn _shareable<S: Send, X: Send>(slot: Arc<IdleSlot<GrouperContents<S, X>>>) -> impl Send + Sync {
    slot
}

// SAFETY: the slot is `Send` if `S` and `X` are, as checked above, and the proof says that `S` is (S11).
unsafe impl<S, X: Send> Send for ProvenSlot<S, X> {}
// SAFETY: the slot is `Sync` on the same terms, since it gives its contents to one thread at a time (S11).
unsafe impl<S, X: Send> Sync for ProvenSlot<S, X> {}

impl<S: GroupState, X: Send> IdleHolder for ProvenSlot<S, X> {
    fn answer_stage(&self) -> Option<AnswerStage> {
        self.0.stage_of_answer()
    }

    fn answer(&self) {
        self.0.answer_for_owner();
    }

    fn wait_for_answer(&self) {
        self.0.wait_while_answering();
    }
}
