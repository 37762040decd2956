//! Telling the store's owner of requests that are finally refused.

use super::core::Pool;
use crate::error::{Error, ErrorKind};
use crate::telemetry::Event;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub(crate) type Hook = Box<dyn Fn(&Arc<Pool>, &Error) + Send + Sync>;

thread_local! {
    pub(super) static TOLERATES_FULL_DISK: Cell<bool> = const { Cell::new(false) };
    static IS_TENTATIVE: Cell<bool> = const { Cell::new(false) };
}

/// Runs requests whose refusal is not final, since the caller has another way to go on.
#[inline]
pub(crate) fn tentatively<T>(ask: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_TENTATIVE.set(self.0);
        }
    }
    let _restore = Restore(IS_TENTATIVE.replace(true));
    ask()
}

impl Pool {
    /// Passes on an error that is about to be returned. No lock may be held.
    #[cold]
    pub fn refuse(self: &Arc<Self>, error: Error) -> Error {
        use ErrorKind::{DiskFull, OutOfMemory, TooLarge};
        if matches!(error.kind(), OutOfMemory | TooLarge | DiskFull)
            && !IS_TENTATIVE.get()
            && !(error.kind() == DiskFull && TOLERATES_FULL_DISK.get())
        {
            let tell = || {
                Event::Refused(&error).emit();
                self.on_refusal.get().inspect(|hook| hook(self, &error));
            };
            let _ = catch_unwind(AssertUnwindSafe(|| tentatively(tell)));
        }
        error
    }
}
