//! Ending work when its account is aborted, whether or not it asks for memory.

use crate::error::failure;
use crate::streams::{BatchStream, batches};
use datafusion::error::Result;
use forebay::Account;
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, stream};
use std::{pin::pin, task::Poll};

/// The same rows, until the account is aborted. The stream then gives that error and drops its
/// input, which cancels the tasks that the input has spawned.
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

/// The outcome of `work`, unless the account is aborted first.
pub async fn unless_aborted<T>(
    work: impl Future<Output = Result<T>>,
    account: &Account,
) -> Result<T> {
    match select(account.until_aborted(), pin!(work)).await {
        Either::Left((error, _)) => Err(failure(error)),
        Either::Right((outcome, _)) => outcome,
    }
}
