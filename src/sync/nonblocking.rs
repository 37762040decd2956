//! Trying a call on a runtime's thread, which must not block.
//!
//! Most reads need no wait, and moving each to another thread would cost more than the read. So a
//! future first runs the call's one body in [`without_blocking`]. Each place that would block asks
//! [`would_block`] first, and if so gives up as it does for a refusal of memory, which changes
//! nothing. The future then has the call made again on another thread.
//!
//! This belongs to the thread and not to a request, since it must reach every wait below the call,
//! also those that ask for no memory. Only work that can be run again after a refusal may be tried so.

use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    MayBlock,
    MustNotBlock,
    /// As `MustNotBlock`, and the attempt has come to a wait.
    GaveUp,
}

#[cfg(not(forebay_loom))]
thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::MayBlock) };
}

#[cfg(forebay_loom)]
loom::thread_local! {
    static MODE: Cell<Mode> = Cell::new(Mode::MayBlock);
}

/// Puts the thread's earlier mode back when it drops, even in a panic.
struct ModeGuard(Mode);

impl ModeGuard {
    fn enter(mode: Mode) -> Self {
        Self(MODE.with(|current| current.replace(mode)))
    }
}

impl Drop for ModeGuard {
    fn drop(&mut self) {
        MODE.with(|current| current.set(self.0));
    }
}

/// Runs `attempt` on a thread that must not block. Also returns whether it gave up at some wait.
///
/// It is exported for `forebay-datafusion` of the same version, and is not public API.
#[inline]
pub fn without_blocking<T>(attempt: impl FnOnce() -> T) -> (T, bool) {
    let _guard = ModeGuard::enter(Mode::MustNotBlock);
    (attempt(), has_given_up())
}

/// Runs code that is no part of an attempt which it happens to interrupt, such as the caller's.
pub(crate) fn outside_attempt<T>(work: impl FnOnce() -> T) -> T {
    let _guard = ModeGuard::enter(Mode::MayBlock);
    work()
}

/// For code that is about to block. On `true` it must give up instead, which this has recorded.
pub(crate) fn would_block() -> bool {
    MODE.with(|mode| {
        let must_give_up = mode.get() != Mode::MayBlock;
        if must_give_up {
            mode.set(Mode::GaveUp);
        }
        must_give_up
    })
}

/// As [`would_block`], for code that can hand its slow part to another thread, and so does not give up.
pub(crate) fn is_in_attempt() -> bool {
    MODE.with(Cell::get) != Mode::MayBlock
}

/// Whether this thread is in an attempt that has come to a wait. Its failure is then not final.
#[inline]
pub(crate) fn has_given_up() -> bool {
    MODE.with(Cell::get) == Mode::GaveUp
}
