//! The future behind [`Account::until_aborted`].

use super::Account;
use crate::budget::AbortListenerId;
use crate::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Resolves to the error of an abort of one account, or of an account above it.
pub(crate) struct AbortFuture {
    account: Account,
    /// Its entry in the ledger, from the first poll on.
    listener: Option<AbortListenerId>,
}

impl AbortFuture {
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone(), listener: None }
    }
}

impl Future for AbortFuture {
    type Output = Error;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Error> {
        let Self { account, listener } = &mut *self;
        // Cloning a waker runs the caller's code, so it comes before the lock.
        let waker = context.waker().clone();
        account.lock().ledger.poll_abort(account.node(), listener, waker)
    }
}

impl Drop for AbortFuture {
    fn drop(&mut self) {
        if let Some(listener) = self.listener {
            self.account.lock().ledger.remove_abort_listener(listener);
        }
    }
}
