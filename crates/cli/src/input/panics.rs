//! Turns a decoder's panic into an error, without the usual report on standard error.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use anyhow::{Result, anyhow};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `step`, and returns its panic message if it panics. Panics elsewhere are still reported.
///
/// What `step` was changing may be left half changed, so after an error it may only be dropped.
pub fn catch<T>(step: impl FnOnce() -> T) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !CATCHING.get() {
                report(info);
            }
        }));
    });

    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(step));
    CATCHING.set(outer);

    outcome.map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        anyhow!("{}", message.unwrap_or("the decoder gave up"))
    })
}
