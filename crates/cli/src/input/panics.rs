//! Turns a decoder's panic into an error, without the usual report on standard error.
//!
//! `catch_unwind` alone would still let the panic hook print its message and backtrace. The hook is
//! shared by the whole process, so [`catch`] wraps it once in a hook that stays silent on any
//! thread that is inside `catch`.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use anyhow::{Result, anyhow};

thread_local! {
    /// Whether this thread is inside [`catch`].
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `step`, and returns its panic message as an error if it panics.
///
/// Whatever `step` was changing may be left half changed, so after an error it may only be dropped.
pub fn catch<T>(step: impl FnOnce() -> T) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CATCHING.get() {
                previous_hook(info);
            }
        }));
    });

    let was_catching = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    CATCHING.set(was_catching);

    // The payload is a `String` if the message was formatted, and a `&str` if it was a literal.
    outcome.map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        anyhow!("{}", message.unwrap_or("the decoder gave up"))
    })
}
