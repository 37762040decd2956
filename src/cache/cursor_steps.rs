//! Running the steps of a reader that has a [cursor](super::cursor), with its rebuilds between them.
//!
//! A step must not run the caller's code, so one that finds a dropped partition only says so. The
//! rebuild then runs outside the step, on a thread that may block, and the reader steps again.

use super::cursor::{MissingTree, Reached};
use super::segment_tree::SegmentTree;
use crate::error::Result;
use crate::pool::{Attempt, Pausable, Stepper};
use crate::sync::{Wait, would_block};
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
        mut step: impl FnMut(&mut T, Attempt, Wait<'_>) -> Poll<Result<Reached<R>>>,
    ) -> Poll<Result<Option<R>>> {
        loop {
            if self.missing.is_some() && would_block() {
                return Poll::Pending;
            }
            if let Some(missing) = self.missing.take() {
                let tree = missing.rebuild()?;
                self.stepper.change(|state| (self.supply_tree)(state, tree));
            }
            match ready!(self.stepper.step(wait, &mut step))? {
                Reached::Item(item) => return Poll::Ready(Ok(Some(item))),
                Reached::MissingTree(missing) => self.missing = Some(missing),
                Reached::End => return Poll::Ready(Ok(None)),
            }
        }
    }
}
