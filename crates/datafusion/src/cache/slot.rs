//! Keeps track of whether a cache is empty, being filled or full.
//!
//! The first reader to [find](FillSlot::find) the slot empty makes an *attempt* at filling it, and
//! later readers get the same attempt. It reports back through [`finish`](FillSlot::finish). The
//! slot holds it only weakly, so an attempt that nobody waits for is dropped, and the next reader
//! makes a new one.
//!
//! One mutex guards the state, and nothing waits while holding it. Waiting and waking are the job of
//! the attempt, which in practice is a shared future.
//!
//! The core has a guard of its own for doing work only once, `SingleFlight`, which does not suit a
//! fill. It blocks the threads that wait, and ties the work to the thread that began it. A fill is a
//! future: any of its readers may poll it on any thread, and none of them may block the runtime.
//!
//! The loom models include this file, so it uses only `std` and its parent module's `Mutex`.

use super::Mutex;
use std::sync::{Arc, Weak};

/// Holds a cache's rows `R`, or knows of the attempt `A` that is producing them.
#[derive(Debug)]
pub struct FillSlot<R, A>(Mutex<SlotState<R, A>>);

#[derive(Debug)]
struct SlotState<R, A> {
    contents: SlotContents<R, A>,
    epoch: Epoch,
    /// How many attempts have been made, which gives each its id.
    attempts: u64,
}

#[derive(Debug)]
enum SlotContents<R, A> {
    Empty,
    /// The same as `Empty` once the attempt has been dropped.
    Filling(Weak<A>, AttemptId),
    Full(Arc<R>),
}

/// How many times a slot has been cleared.
///
/// Planning can fix what a plan reads, such as its list of files. So a plan that was made before
/// the latest clear may give stale rows, and the slot must not keep them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch(u64);

/// Identifies one attempt among those of a slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttemptId(u64);

/// What a reader finds in a slot.
pub enum FillLookup<R, A> {
    /// The cache is full, and these are its rows.
    Rows(Arc<R>),
    /// The reader must wait for this attempt, and hold the `Arc` meanwhile so that others find it.
    Attempt(Arc<A>),
}

/// The slot of the latest version `V` of a cache's source.
///
/// Each version has a slot of its own, and a reader keeps the one that it was planned with. So it never gets the rows
/// of another version, however queries and changes interleave.
#[derive(Debug)]
pub struct VersionedSlot<V, R, A>(Mutex<(V, Arc<FillSlot<R, A>>)>);

impl<V: PartialEq, R, A> VersionedSlot<V, R, A> {
    /// An empty slot of this version.
    pub fn new(version: V) -> Self {
        Self(Mutex::new((version, Arc::new(FillSlot::empty()))))
    }

    /// The slot of the version that was last asked for.
    pub fn latest(&self) -> Arc<FillSlot<R, A>> {
        self.0.lock().1.clone()
    }

    /// The slot of this version. Any other is let go, and its rows are freed with their last reader.
    pub fn of(&self, version: V) -> Arc<FillSlot<R, A>> {
        let mut latest = self.0.lock();
        let stale = (latest.0 != version)
            .then(|| std::mem::replace(&mut *latest, (version, Arc::new(FillSlot::empty()))));
        let slot = latest.1.clone();
        // Dropping rows may do I/O, so the lock goes first.
        drop(latest);
        drop(stale);
        slot
    }
}

impl<R, A> FillSlot<R, A> {
    /// A slot that has never been filled.
    pub fn empty() -> Self {
        let state = SlotState { contents: SlotContents::Empty, epoch: Epoch(0), attempts: 0 };
        Self(Mutex::new(state))
    }

    /// The current epoch. Read it before planning an attempt, and pass it to [`find`](Self::find).
    pub fn epoch(&self) -> Epoch {
        self.0.lock().epoch
    }

    /// The rows, if the slot is full.
    pub fn rows(&self) -> Option<Arc<R>> {
        let SlotContents::Full(rows) = &self.0.lock().contents else { return None };
        Some(rows.clone())
    }

    /// Returns the rows, or the attempt under way, or else a new attempt from `new_attempt`.
    ///
    /// If the slot has been cleared since `epoch`, a new attempt serves this caller alone, and its
    /// rows are not kept. `new_attempt` runs under the lock, so it must only build a future.
    pub fn find(&self, epoch: Epoch, new_attempt: impl FnOnce(AttemptId) -> A) -> FillLookup<R, A> {
        let mut state = self.0.lock();
        match &state.contents {
            SlotContents::Full(rows) => return FillLookup::Rows(rows.clone()),
            SlotContents::Filling(attempt, _) if let Some(attempt) = attempt.upgrade() => {
                return FillLookup::Attempt(attempt);
            }
            SlotContents::Filling(..) | SlotContents::Empty => state.attempts += 1,
        }
        let id = AttemptId(state.attempts);
        let attempt = Arc::new(new_attempt(id));
        if epoch == state.epoch {
            state.contents = SlotContents::Filling(Arc::downgrade(&attempt), id);
        }
        FillLookup::Attempt(attempt)
    }

    /// Records an attempt's rows, or with `None` its failure, which empties the slot. Does nothing
    /// if the slot is not waiting for that attempt, as after a clear.
    pub fn finish(&self, id: AttemptId, rows: Option<Arc<R>>) {
        let next = rows.map_or(SlotContents::Empty, SlotContents::Full);
        self.replace_if(
            next,
            |state| matches!(state.contents, SlotContents::Filling(_, awaited) if awaited == id),
        );
    }

    /// Empties the slot if it still has these rows. A later fill that has replaced them is kept.
    pub fn forget(&self, rows: &Arc<R>) {
        self.replace_if(
            SlotContents::Empty,
            |state| matches!(&state.contents, SlotContents::Full(held) if Arc::ptr_eq(held, rows)),
        );
    }

    /// Empties the slot, and starts a new epoch. An attempt under way still serves the readers
    /// that wait for it, but its rows are not kept.
    pub fn clear(&self) {
        self.replace_if(SlotContents::Empty, |state| {
            state.epoch.0 += 1;
            true
        });
    }

    fn replace_if(
        &self,
        mut contents: SlotContents<R, A>,
        condition: impl FnOnce(&mut SlotState<R, A>) -> bool,
    ) {
        let mut state = self.0.lock();
        if condition(&mut state) {
            std::mem::swap(&mut state.contents, &mut contents);
        }
        // Dropping rows frees their chunks, which may do I/O, so release the lock first.
        drop(state);
        drop(contents);
    }
}
