//! Telling the store's owner of requests that are finally refused.

use super::request::Terms;
use super::shared::Pool;
use crate::budget::NodeId;
use crate::error::{Error, ErrorKind};
use crate::sync::has_given_up;
use crate::telemetry::Event;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// What [`StoreBuilder::on_refusal`](crate::StoreBuilder::on_refusal) was given.
pub(crate) type RefusalHook = Box<dyn Fn(&Arc<Pool>, &Error) + Send + Sync>;

thread_local! {
    /// The hook may ask for memory itself. Reporting that refusal too would never end.
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

impl Pool {
    /// Runs the hook and emits the event for an error that is about to be returned, if the terms
    /// call for that. Both are the caller's code, so the store's lock must not be held.
    #[cold]
    pub(super) fn report_refusal(self: &Arc<Self>, error: &Error, terms: Terms) {
        if !terms.reports(error.kind()) || has_given_up() || IS_IN_HOOK.replace(true) {
            return;
        }
        // A panic in the hook must not hide the error from the one who asked.
        _ = catch_unwind(AssertUnwindSafe(|| {
            Event::Refused(error).emit();
            if let Some(hook) = self.on_refusal.get() {
                hook(self, error);
            }
        }));
        IS_IN_HOOK.set(false);
    }

    /// Makes a refusal of an `error` that did not come from the ledger, such as a failed mapping:
    /// adds the figures of the `bytes` that `node` wanted, and reports it.
    #[cold]
    pub fn refusal(
        self: &Arc<Self>,
        node: NodeId,
        bytes: usize,
        terms: Terms,
        error: Error,
    ) -> Error {
        let error = match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::TooLarge if error.memory_shortage().is_none() => {
                let shortage = self.lock().ledger.shortage_at_tightest_limit(node, bytes);
                error.with_shortage(shortage)
            }
            _ => error,
        };
        self.report_refusal(&error, terms);
        error
    }

    /// Fails with `TooLarge` if `bytes` are above one of `node`'s limits by themselves.
    pub fn check_size(
        self: &Arc<Self>,
        node: NodeId,
        bytes: usize,
        terms: Terms,
    ) -> Result<(), Error> {
        let too_large = self.lock().ledger.too_large(node, None, bytes);
        too_large.inspect(|error| self.report_refusal(error, terms)).map_or(Ok(()), Err)
    }
}
