//! [`Async`]: a writer, a buffer or a reader, for use in async code.
//!
//! Each of its calls *lends* the object to a [`Call`], which runs the blocking method on another
//! thread and hands the object back with the outcome. The methods themselves are beside the types
//! that they serve.
//!
//! The object is lent by the `Async` and not by the future, so a future that is dropped takes nothing
//! with it. The next call [follows](Call::then) the one that is under way. What the dropped future would have
//! returned is then forgotten, unless it is rows: those are kept for the next call that asks for them.
//!
//! Nothing here is shared between threads.

use crate::account::Revocations;
use crate::error::Result;
use crate::pool::{Call, Offloader};
use crate::sync::without_blocking;
use std::any::{Any, TypeId};
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

/// A writer or a buffer whose methods are async. Make one with that type's `into_async`.
///
/// No method blocks the thread that polls it, unless the store has
/// [no threads](crate::StoreBuilder::threads). Each costs, fails and panics as the blocking method of
/// the same name does.
///
/// # Cancelling
///
/// A call is accepted once its future has been polled, whether or not that is then dropped: rows are
/// written once, whole and in the order of the calls. If a dropped call
/// fails, the next one repeats the error, unless it only refused its arguments. Rows that a dropped
/// future had taken out are given to the next call that asks for them.
///
/// Dropping the `Async` itself does not block. Its memory is freed on another thread, which
/// [`Account::close`](crate::Account::close) waits for.
pub struct Async<T: Send + 'static> {
    /// `None` while it is lent.
    object: Option<Box<T>>,
    loan: Option<Loan<T>>,
    /// Never locked. The mutex only makes this `Sync`, which rows need not be.
    unclaimed: Mutex<UnclaimedRows>,
    offloader: Offloader,
    /// For a holder of revocable memory.
    revocations: Option<Revocations>,
}

/// What a method returned. `None` if it takes rows out, and found none.
type Outcome = Option<Box<dyn Any + Send>>;

/// Which rows a call takes out: their type, and the partition that they are from.
type RowsKey = (TypeId, usize);

struct Loan<T: Send + 'static> {
    call: Call<Returned<T>>,
    /// `None` unless the last call takes rows out.
    rows: Option<RowsKey>,
}

/// What comes back from a loan, which may have served several calls in a row.
struct Returned<T> {
    object: Box<T>,
    /// That of the last call, or else the first panic.
    outcome: std::thread::Result<Outcome>,
    /// What the calls before the last took out.
    unclaimed: UnclaimedRows,
}

/// Rows that were taken out for futures which have since been dropped.
type UnclaimedRows = Vec<(RowsKey, Box<dyn Any + Send>)>;

impl<T> Returned<T> {
    /// Makes one more call. `earlier_rows` says what the one before it took out.
    fn after(
        mut self,
        earlier_rows: Option<RowsKey>,
        method: impl FnOnce(&mut T) -> Outcome,
    ) -> Self {
        // The object comes back even after a panic, as it would stay with a blocking caller.
        let outcome = catch_unwind(AssertUnwindSafe(|| method(&mut self.object)));
        if let Ok(earlier) = self.outcome {
            self.unclaimed.extend(earlier_rows.zip(earlier));
            self.outcome = outcome;
        }
        self
    }
}

impl<T: Send + 'static> Async<T> {
    pub(crate) fn new(object: T, offloader: Offloader) -> Self {
        let unclaimed = Mutex::default();
        Self { object: Some(Box::new(object)), loan: None, unclaimed, offloader, revocations: None }
    }

    /// For a holder of revocable memory.
    pub(crate) fn of_holder(object: T, revocations: Revocations) -> Self {
        let mut this = Self::new(object, revocations.offloader());
        this.revocations = Some(revocations);
        this
    }

    pub(crate) fn holder_revocations(&self) -> &Revocations {
        self.revocations.as_ref().expect("it was made as a holder")
    }

    /// The object, for a call that will not block. `None` if earlier calls have yet to end.
    #[inline]
    pub(crate) fn idle(&mut self) -> Option<&mut T> {
        self.object.as_deref_mut()
    }

    /// Drops the object on this thread unless it is lent, for one that has little to free.
    pub(crate) fn drop_here(&mut self) {
        without_blocking(|| self.object = None);
    }

    /// Runs `method` on another thread, after the calls before it.
    pub(crate) async fn call<R: Send + 'static>(
        &mut self,
        method: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> R {
        self.lend(None, |object| Some(Box::new(method(object))));
        let outcome = poll_fn(|context| self.poll_loan(context)).await;
        downcast(outcome).expect("ours was the last call")
    }

    /// As [`call`](Self::call), for a method that consumes the object.
    pub(crate) async fn finish_with<R: Send + 'static>(
        mut self,
        method: impl FnOnce(T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        poll_fn(|context| self.poll_earlier_calls(context)).await;
        let object = self.object.take().expect("it has come back");
        self.offloader.start(move || method(*object)).await
    }

    /// Runs a method that takes rows out of `partition`, unless an earlier call has done that for us.
    pub(crate) async fn take<R: Send + 'static>(
        &mut self,
        partition: usize,
        method: impl FnOnce(&mut T) -> Option<R> + Send + 'static,
    ) -> Option<R> {
        let mut method = Some(method);
        let mut take_method = || method.take().expect("the object is lent once");
        poll_fn(move |context| self.poll_take(context, partition, &mut take_method)).await
    }

    /// [`take`](Self::take) for a stream. `make_method` is called only if the object has to be lent.
    pub(crate) fn poll_take<R, M>(
        &mut self,
        context: &mut Context<'_>,
        partition: usize,
        make_method: impl FnOnce() -> M,
    ) -> Poll<Option<R>>
    where
        R: Send + 'static,
        M: FnOnce(&mut T) -> Option<R> + Send + 'static,
    {
        let key = (TypeId::of::<R>(), partition);
        let is_taking = self.loan.as_ref().is_some_and(|loan| loan.rows == Some(key));
        if !is_taking {
            ready!(self.poll_earlier_calls(context));
            let rows = self.unclaimed();
            if let Some(position) = rows.iter().position(|(kept, _)| *kept == key) {
                return Poll::Ready(downcast(Some(rows.remove(position).1)));
            }
            let method = make_method();
            self.lend(Some(key), |object| Some(Box::new(method(object)?)));
        }
        self.poll_loan(context).map(downcast)
    }

    /// Polls the object on this thread, [without blocking](Offloader::attempt). `None` if it is lent,
    /// or if `poll` is pending since it would have to block.
    pub(crate) fn poll_here<R>(&mut self, poll: impl FnOnce(&mut T) -> Poll<R>) -> Option<Poll<R>> {
        let object = self.object.as_deref_mut()?;
        match self.offloader.attempt(|| poll(object)) {
            (Poll::Pending, true) => None,
            (polled, _) => Some(polled),
        }
    }

    /// Ready once the object is back from the calls of dropped futures.
    fn poll_earlier_calls(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let rows = self.loan.as_ref().and_then(|loan| loan.rows);
        let outcome = ready!(self.poll_loan(context));
        self.unclaimed().extend(rows.zip(outcome));
        Poll::Ready(())
    }

    /// Has `method` run on another thread, after any call that is under way.
    fn lend(
        &mut self,
        rows: Option<RowsKey>,
        method: impl FnOnce(&mut T) -> Outcome + Send + 'static,
    ) {
        let call = match self.loan.take() {
            Some(Loan { call, rows }) => call.then(move |returned| returned.after(rows, method)),
            None => {
                let object = self.object.take().expect("it is not lent");
                let unused = Returned { object, outcome: Ok(None), unclaimed: Vec::new() };
                self.offloader.start(move || unused.after(None, method))
            }
        };
        self.loan = Some(Loan { call, rows });
    }

    /// Takes the object back, if it is lent, and resumes any panic of its calls.
    fn poll_loan(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let Some(loan) = &mut self.loan else { return Poll::Ready(None) };
        let Returned { object, outcome, unclaimed } =
            ready!(Pin::new(&mut loan.call).poll(context));
        self.loan = None;
        self.object = Some(object);
        self.unclaimed().extend(unclaimed);
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    fn unclaimed(&mut self) -> &mut UnclaimedRows {
        self.unclaimed.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

fn downcast<R: 'static>(outcome: Outcome) -> Option<R> {
    outcome.map(|outcome| *outcome.downcast().expect("it is of the call that was awaited"))
}

impl<T: Send + 'static> Drop for Async<T> {
    fn drop(&mut self) {
        if let Some(object) = self.object.take() {
            self.offloader.discard(object);
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Async<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Async").field("is_busy", &self.loan.is_some()).finish_non_exhaustive()
    }
}
