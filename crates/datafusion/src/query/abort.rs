//! Ends a query as soon as its account is aborted.
//!
//! An abort fails the account's next request for memory, but a query that is waiting for input, or
//! only computing, may never make one. So the work is polled together with
//! `Account::until_aborted`, and the thread that aborts the account wakes the query's task.

use crate::error::failure;
use crate::streams::{BatchStream, batches};
use datafusion::error::Result;
use forebay::Account;
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, stream};
use std::{pin::pin, task::Poll};

/// Returns the same rows until `account` is aborted. The stream then gives the abort's error and
/// drops its input, which cancels the tasks that the input has spawned.
pub fn until_aborted(rows: BatchStream, account: &Account) -> BatchStream {
    let schema = rows.schema();
    let mut running = Some((rows, account.until_aborted()));
    let guarded = stream::poll_fn(move |context| {
        let Some((rows, aborted)) = &mut running else { return Poll::Ready(None) };
        if let Poll::Ready(error) = aborted.poll_unpin(context) {
            running = None;
            return Poll::Ready(Some(Err(failure(error))));
        }
        rows.poll_next_unpin(context)
    });
    batches(schema, guarded)
}

/// Returns the outcome of `work`, or drops it and fails if `account` is aborted first.
pub async fn unless_aborted<T>(
    work: impl Future<Output = Result<T>>,
    account: &Account,
) -> Result<T> {
    match select(account.until_aborted(), pin!(work)).await {
        Either::Left((error, _)) => Err(failure(error)),
        Either::Right((outcome, _)) => outcome,
    }
}
