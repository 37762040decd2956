//! Which fill a cache has or waits for. The loom models include this file, so it uses only std
//! and its parent's `Mutex`.

use super::Mutex;
use std::sync::{Arc, Weak};

/// Holds rows `R`, or knows of the attempt `A` that is making them.
#[derive(Debug)]
pub struct FillSlot<R, A>(Mutex<State<R, A>>);

#[derive(Debug)]
struct State<R, A> {
    contents: Contents<R, A>,
    epoch: Epoch,
    attempts: u64,
}

#[derive(Debug)]
enum Contents<R, A> {
    Empty,
    /// An attempt is cancelled when nobody waits for it.
    Filling(Weak<A>, AttemptId),
    Full(Arc<R>),
}

/// The time between two clears. A plan may fix its list of files, so one from an earlier epoch
/// is out of date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch(u64);

/// Tells one attempt from the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptId(u64);

/// What a reader gets.
pub enum FillLookup<R, A> {
    /// They are there.
    Rows(Arc<R>),
    /// They are to be waited for.
    Attempt(Arc<A>),
}

impl<R, A> FillSlot<R, A> {
    /// One that has never been filled.
    pub fn empty() -> Self {
        Self(Mutex::new(State { contents: Contents::Empty, epoch: Epoch(0), attempts: 0 }))
    }

    /// To be noted before an attempt is planned.
    pub fn epoch(&self) -> Epoch {
        self.0.lock().epoch
    }

    /// The rows, if they are there.
    pub fn rows(&self) -> Option<Arc<R>> {
        let Contents::Full(rows) = &self.0.lock().contents else { return None };
        Some(rows.clone())
    }

    /// The rows, the attempt under way, or a new attempt by a caller who planned it in `epoch`.
    /// One from an earlier epoch serves that caller alone. `prepare` runs under the lock.
    pub fn find(&self, epoch: Epoch, prepare: impl FnOnce(AttemptId) -> A) -> FillLookup<R, A> {
        let mut state = self.0.lock();
        match &state.contents {
            Contents::Full(rows) => return FillLookup::Rows(rows.clone()),
            Contents::Filling(attempt, _) if let Some(attempt) = attempt.upgrade() => {
                return FillLookup::Attempt(attempt);
            }
            Contents::Filling(..) | Contents::Empty => state.attempts += 1,
        }
        let turn = AttemptId(state.attempts);
        let attempt = Arc::new(prepare(turn));
        if epoch == state.epoch {
            state.contents = Contents::Filling(Arc::downgrade(&attempt), turn);
        }
        FillLookup::Attempt(attempt)
    }

    /// Keeps an attempt's rows, or its lack of them, if it is still the one waited for.
    pub fn finish(&self, turn: AttemptId, rows: Option<Arc<R>>) {
        let next = rows.map_or(Contents::Empty, Contents::Full);
        self.replace(
            next,
            |state| matches!(state.contents, Contents::Filling(_, it) if it == turn),
        );
    }

    /// Forgets these rows, unless others have taken their place.
    pub fn forget(&self, rows: &Arc<R>) {
        self.replace(
            Contents::Empty,
            |state| matches!(&state.contents, Contents::Full(it) if Arc::ptr_eq(it, rows)),
        );
    }

    /// Forgets the rows. An attempt under way serves those who wait for it, and is not kept.
    pub fn clear(&self) {
        self.replace(Contents::Empty, |state| {
            state.epoch.0 += 1;
            true
        });
    }

    fn replace(&self, mut next: Contents<R, A>, test: impl FnOnce(&mut State<R, A>) -> bool) {
        let mut state = self.0.lock();
        if test(&mut state) {
            std::mem::swap(&mut state.contents, &mut next);
        }
        // Freeing chunks may do I/O.
        drop(state);
    }
}
