//! The async forms of an account's calls, and how the layers above make theirs.
//!
//! A wait for admission has no limit but the caller's, so it takes no thread: the guarantee is asked
//! for by the future driver of the pool's `acquire`. A buffer's constructor is blocking code, though,
//! and only it knows the buffer's minimum. So [`Account::admit_async`] goes about it like this:
//!
//! 1. It tries the constructor [without blocking](without_blocking). Most often that is all.
//! 2. If that would block, the error says for how many bytes. It waits until a new account has
//!    prepaid those.
//! 3. It runs the constructor again below that account, where the minimum is there for the taking.

use super::{Account, AccountBuilder};
use crate::error::Result;
use crate::pool::{Acquire, Lane, Offloader};
use crate::sync::without_blocking;
use std::future::poll_fn;

impl Account {
    /// Makes a [buffer](crate::buffer#admission) without blocking, by calling `make` with the account
    /// to make it in. `make` is called again if its first try could not get the buffer's minimum at
    /// once, so it should do nothing else. Dropping the future gives up its place.
    ///
    /// On a handle from [`with_admission_timeout`](Self::with_admission_timeout) it waits for any
    /// memory, and takes no thread for that. A buffer that had to wait is in a child account named
    /// `admitted`.
    ///
    /// ```
    /// use forebay::buffer::{Records, Shuffle};
    /// use std::time::Duration;
    ///
    /// # futures_lite::future::block_on(async {
    /// let store = forebay::Store::builder().memory(16 * forebay::MIB).build()?;
    /// let rival = store.account().reserve(15 * forebay::MIB)?;
    /// let patient = store.account().with_admission_timeout(Duration::from_secs(60));
    /// let admitted = patient.admit_async(|account| Shuffle::<Records>::new(account, (), 8));
    /// let (shuffle, ()) = futures_lite::future::zip(admitted, async { drop(rival) }).await;
    /// # shuffle.map(drop) })?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `make`, and of [`AccountBuilder::open`].
    pub async fn admit_async<T>(&self, mut make: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let mut account = self.clone();
        let mut prepaid = 0;
        loop {
            let error = match without_blocking(|| make(&account)) {
                (Err(error), true) => error,
                (outcome, _) => return outcome,
            };
            let Some(shortage) = error.memory_shortage() else { return Err(error) };
            // A request that the prepaid bytes would have covered came on top of an earlier one.
            let is_further = shortage.requested <= prepaid;
            prepaid = shortage.requested + if is_further { prepaid } else { 0 };
            // Nobody may wait while holding what another waiter needs.
            drop(account);
            account = self.child("admitted").prepaid(prepaid).open_async().await?;
        }
    }

    /// As [`close`](Self::close), without blocking.
    ///
    /// # Errors
    ///
    /// As [`close`](Self::close).
    pub async fn close_async(self) -> Result<()> {
        if self.used() == 0 {
            return self.close();
        }
        self.offloader().start_after_abandoned(move || self.close()).await
    }

    /// As [`spill`](Self::spill), without blocking. It goes on if the future is dropped.
    ///
    /// # Errors
    ///
    /// As [`spill`](Self::spill).
    pub async fn spill_async(&self) -> Result<()> {
        self.call(self, Self::spill).await
    }

    /// Runs any blocking call of this store on the threads of its async calls, for one that has no
    /// async form of its own, such as making a dataset. It goes on if the future is dropped.
    ///
    /// A [`close`](Self::close) within `call` waits for each [`Async`](crate::Async) that was dropped
    /// before this was first polled, and for no later one.
    pub async fn offload<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        self.offloader().start_after_abandoned(call).await
    }

    pub(crate) fn offloader(&self) -> Offloader {
        self.inner.pool.offloader(Lane::General)
    }

    /// Calls a blocking method of a `handle` on this store's data, on another thread.
    pub(crate) async fn call<H: Clone + Send + 'static, R: Send + 'static>(
        &self,
        handle: &H,
        method: impl FnOnce(&H) -> R + Send + 'static,
    ) -> R {
        let handle = handle.clone();
        self.offloader().start(move || method(&handle)).await
    }

    /// As [`call`](Self::call), but it is made on this thread if it need not block. `method` must
    /// change nothing when it is refused memory.
    pub(crate) async fn call_here_if_ready<H: Clone + Send + 'static, R: Send + 'static>(
        &self,
        handle: &H,
        method: impl Fn(&H) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        match without_blocking(|| method(handle)) {
            (Err(_), true) => {}
            (outcome, _) => return outcome,
        }
        self.call(handle, method).await
    }
}

impl AccountBuilder<'_> {
    /// As [`open`](Self::open), without blocking. The wait that
    /// [`Account::with_admission_timeout`] allows takes no thread, and dropping the future ends it.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub async fn open_async(self) -> Result<Account> {
        let has_timeout = self.parent.inner.admission_timeout.is_some();
        let (account, guarantee) = self.open_without_guarantee()?;
        let Some(request) = guarantee else { return Ok(account) };
        if has_timeout {
            let mut acquire = Acquire::new(&account.inner.pool, request);
            poll_fn(|context| acquire.poll(&account.inner, context.waker())).await?;
        } else {
            // This request takes its turn among the scans and writers, which only a thread can do.
            let acquire = move |account: &Account| account.lock().acquire(request).map(drop);
            account.call_here_if_ready(&account, acquire).await?;
        }
        Ok(account)
    }
}
