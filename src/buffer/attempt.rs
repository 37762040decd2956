//! What an error or a panic does to a buffer.
//!
//! A step that ends half way may have taken rows out of the buffer, or put only some in. So after
//! either the buffer must never go on. A panic can come from the caller's `SpillFile`, and the
//! caller may well catch it.

use crate::error::{Error, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs a step of a buffer. If it fails or panics, an error takes the buffer's place, which frees
/// all that it held.
#[inline]
pub(super) fn attempt<S, R>(
    state: &mut Result<S>,
    step: impl FnOnce(&mut S) -> Result<R>,
) -> Result<R> {
    fail_on_panic(
        state,
        |state| step(state.as_mut().map_err(|error| error.clone())?),
        |state, error| *state = Err(error),
    )
    .inspect_err(|error| *state = Err(error.clone()))
}

/// Runs `step`. If that panics, gives `fail` the error for later calls, and lets the panic go on.
#[inline]
pub(super) fn fail_on_panic<B, R>(
    buffer: &mut B,
    step: impl FnOnce(&mut B) -> R,
    fail: impl FnOnce(&mut B, Error),
) -> R {
    // The panic is caught, rather than met by a drop guard, because freeing blocks can call the
    // `SpillFile` again, and a second panic during unwinding would abort the process.
    catch_unwind(AssertUnwindSafe(|| step(buffer))).unwrap_or_else(|panic| {
        let message = "the buffer lost its rows when an earlier call panicked; make a new one";
        fail(buffer, Error::new(ErrorKind::External, message));
        resume_unwind(panic)
    })
}
