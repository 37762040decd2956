//! Running the steps of a reader that has a [cursor](super::cursor), with its rebuilds between them.
//!
//! A step must not run the caller's code, so one that finds a dropped partition only says so. The
//! rebuild then runs outside the step, on a thread that may block, and the reader steps again.

use super::cursor::{MissingTree, Reached, SegmentCursor};
use super::pending_rows::ChunkSelector;
use super::segment_tree::SegmentTree;
use crate::error::Result;
use crate::pool::{Attempt, Pausable, Stepper};
use crate::sync::{Wait, blocking, would_block};
use std::sync::Arc;
use std::task::{Poll, ready};

pub(crate) struct CursorSteps<T: Pausable> {
    pub stepper: Stepper<T>,
    /// Gives the reader's cursor a tree that has been rebuilt.
    supply_tree: fn(&mut T, Arc<SegmentTree>),
    /// What the last step found missing, until a thread that may block has rebuilt it.
    missing: Option<MissingTree>,
}

impl<T: Pausable> CursorSteps<T> {
    pub fn new(stepper: Stepper<T>, supply_tree: fn(&mut T, Arc<SegmentTree>)) -> Self {
        Self { stepper, supply_tree, missing: None }
    }

    /// Runs `step` until it reaches an item or the end. On a thread that [must not block](would_block)
    /// it is pending, with no wake-up to come, if it needs a rebuild.
    pub fn next<R>(
        &mut self,
        wait: Wait<'_>,
        step: impl FnMut(&mut T, Attempt, Wait<'_>) -> Poll<Result<Reached<R>>>,
    ) -> Poll<Result<Option<R>>> {
        next_item(&mut self.stepper, &mut self.missing, self.supply_tree, wait, step)
    }
}

/// As [`CursorSteps::next`], for a reader that only ever blocks, and so keeps nothing between calls.
pub(crate) fn step_or_rebuild<T: Pausable, S: ChunkSelector, R>(
    reader: &mut Stepper<T>,
    cursor_of: fn(&mut T) -> &mut SegmentCursor<S>,
    mut step: impl FnMut(&mut T, Attempt) -> Result<Reached<R>>,
) -> Result<Option<R>> {
    let supply_tree = |state: &mut T, tree| cursor_of(state).supply_tree(tree);
    blocking(|wait| {
        next_item(reader, &mut None, supply_tree, wait, |state, attempt, _| {
            Poll::Ready(step(state, attempt))
        })
    })
}

fn next_item<T: Pausable, R>(
    stepper: &mut Stepper<T>,
    missing: &mut Option<MissingTree>,
    supply_tree: impl Fn(&mut T, Arc<SegmentTree>),
    wait: Wait<'_>,
    mut step: impl FnMut(&mut T, Attempt, Wait<'_>) -> Poll<Result<Reached<R>>>,
) -> Poll<Result<Option<R>>> {
    loop {
        if missing.is_some() && would_block() {
            return Poll::Pending;
        }
        if let Some(missing) = missing.take() {
            let tree = missing.rebuild()?;
            stepper.change(|state| supply_tree(state, tree));
        }
        match ready!(stepper.step(wait, &mut step))? {
            Reached::Item(item) => return Poll::Ready(Ok(Some(item))),
            Reached::MissingTree(found) => *missing = Some(found),
            Reached::End => return Poll::Ready(Ok(None)),
        }
    }
}
