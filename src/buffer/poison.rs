//! What an error or a panic does to a buffer.
//!
//! A step that ends half way may have taken rows out of the buffer, or put only some in. So after
//! either the buffer must never go on, or it would give a wrong result. A panic can come from the
//! caller's closures or its `SpillFile`, and the caller may well catch it.
//!
//! Every buffer therefore keeps all that it holds in a [`Poisonable`], and changes that only in
//! steps. When a step fails, the error takes the place of the contents. That frees their memory and
//! disk at once, and gives every later call the same error. A check that must leave the buffer
//! usable, such as that of a batch's schema, runs before the step.
//!
//! A dataset's draft is poisoned by a flag of its own instead. It has to outlive a failure, to go on
//! telling its writer the dataset and the schema, and it gives up only its segments.
//!
//! Nothing here locks. A step that succeeds costs a branch, so it can be as small as one row.

use crate::error::{Error, ErrorKind, Result};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// A buffer's contents, until the buffer ends or fails.
pub(super) struct Poisonable<T>(Status<T>);

enum Status<T> {
    Live(T),
    /// The contents were read to their end or moved out.
    Ended,
    Poisoned(Error),
}

impl<T> Poisonable<T> {
    pub fn new(contents: T) -> Self {
        Self(Status::Live(contents))
    }

    /// Whether it has ended without a failure.
    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.0, Status::Ended)
    }

    /// The contents, or the error that poisoned them. After their end it is `InvalidInput`.
    #[inline]
    pub fn get(&self) -> Result<&T> {
        match &self.0 {
            Status::Live(contents) => Ok(contents),
            Status::Ended => Err(ended_error()),
            Status::Poisoned(error) => Err(error.clone()),
        }
    }

    /// The contents, if they are live.
    #[inline]
    pub fn peek(&self) -> Option<&T> {
        match &self.0 {
            Status::Live(contents) => Some(contents),
            Status::Ended | Status::Poisoned(_) => None,
        }
    }

    /// As [`get`](Self::get), for a change that cannot stop half way. Any other needs a step.
    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut T> {
        match &mut self.0 {
            Status::Live(contents) => Ok(contents),
            Status::Ended => Err(ended_error()),
            Status::Poisoned(error) => Err(error.clone()),
        }
    }

    /// Moves the contents out, which ends this. Fails as [`get`](Self::get) does.
    pub fn take(&mut self) -> Result<T> {
        self.get()?;
        Ok(self.replace(Status::Ended).expect("the contents were live"))
    }

    /// Runs a step. If it fails or panics, the contents are dropped and this is poisoned.
    #[inline]
    pub fn run<R>(&mut self, step: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.run_and_report(step, |_| {})
    }

    /// As [`run`](Self::run), and calls `report` with the error if this step is the one that
    /// poisons. That is how another thread hears of a panic.
    #[inline]
    pub fn run_and_report<R>(
        &mut self,
        step: impl FnOnce(&mut T) -> Result<R>,
        report: impl FnOnce(&Error),
    ) -> Result<R> {
        let contents = self.get_mut()?;
        // The panic is caught, rather than met by a drop guard, because freeing blocks can call the
        // `SpillFile` again, and a second panic during unwinding would abort the process.
        match catch_unwind(AssertUnwindSafe(|| step(contents))) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => {
                self.fail(&error, report);
                Err(error)
            }
            Err(panic) => {
                self.fail(&panic_error(), report);
                resume_unwind(panic)
            }
        }
    }

    /// As [`run`](Self::run), but does nothing once the contents have ended.
    #[inline]
    pub fn run_unless_ended(&mut self, step: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        if self.has_ended() { Ok(()) } else { self.run(step) }
    }

    /// Runs a step that reads the next item. Its first `None` frees the contents, and is the answer
    /// from then on.
    #[inline]
    pub fn next<R>(&mut self, step: impl FnOnce(&mut T) -> Result<Option<R>>) -> Result<Option<R>> {
        if self.has_ended() {
            return Ok(None);
        }
        let item = self.run(step)?;
        if item.is_none() {
            self.end();
        }
        Ok(item)
    }

    /// Frees the contents, or forgets the error that took their place.
    #[cold]
    pub fn end(&mut self) {
        let contents = self.replace(Status::Ended);
        // Freeing blocks can call the `SpillFile`, and a panic there poisons as any other does.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(contents))) {
            self.0 = Status::Poisoned(panic_error());
            resume_unwind(panic)
        }
    }

    /// Poisons live contents from outside a step, and returns them, so that the caller can release
    /// a lock before it drops them. Otherwise it changes nothing, so the first error is kept.
    #[must_use]
    pub fn poison(&mut self, error: &Error) -> Option<T> {
        match self.0 {
            Status::Live(_) => self.replace(Status::Poisoned(error.clone())),
            Status::Ended | Status::Poisoned(_) => None,
        }
    }

    #[cold]
    fn fail(&mut self, error: &Error, report: impl FnOnce(&Error)) {
        let contents = self.poison(error);
        report(error);
        // Last, since freeing a block can panic again.
        drop(contents);
    }

    fn replace(&mut self, status: Status<T>) -> Option<T> {
        match mem::replace(&mut self.0, status) {
            Status::Live(contents) => Some(contents),
            Status::Ended | Status::Poisoned(_) => None,
        }
    }
}

#[cold]
fn ended_error() -> Error {
    Error::new(ErrorKind::InvalidInput, "the buffer has ended")
}

#[cold]
fn panic_error() -> Error {
    let message = "the buffer lost its rows when an earlier call panicked; make a new one";
    Error::new(ErrorKind::External, message)
}
