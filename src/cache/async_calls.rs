//! The async forms that datasets of every format have.
//!
//! Most make the blocking call on another thread. `get_or_compute_async` cannot, since its computation
//! is a future, and since those who wait for one must take no thread. It uses the dataset's
//! [`SingleFlight`](super::single_flight::SingleFlight) itself, so that threads and tasks that miss the
//! same partition share one computation.

use super::dataset::{Dataset, DatasetState, DatasetWork};
use super::draft::{IfPresent, PartitionDraft};
use super::partition::Partition;
use super::single_flight::{AsyncFlight, Joined};
use super::typed::FormatWriter;
use crate::error::{ErrorKind, Result};
use crate::offload::Async;
use crate::pool::wait_graph::act_for;

/// The right to have a call thread make a change of a dataset.
type ChangeTurn<'a> = AsyncFlight<'a, DatasetWork, DatasetState>;

/// Starts freeing a partition out of turn, if the future is dropped while it waits for one.
struct FreeOnDrop<'a> {
    dataset: &'a Dataset,
    /// `None` once the future has its turn.
    index: Option<usize>,
}

impl Drop for FreeOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(index) = self.index {
            let dataset = self.dataset.clone();
            drop(self.dataset.account().offloader().start(move || dataset.free_partition(index)));
        }
    }
}

impl Dataset {
    /// As [`free_partition`](Self::free_partition), without blocking. It goes on if the future is
    /// dropped.
    pub async fn free_partition_async(&self, index: usize) -> bool {
        let mut if_dropped = FreeOnDrop { dataset: self, index: Some(index) };
        let turn = self.wait_for_change_turn().await;
        if_dropped.index = None;
        let dataset = self.clone();
        self.call_in_turn(turn, move || dataset.free_partition(index)).await
    }

    /// As [`free`](Self::free), without blocking. It goes on if the future is dropped.
    pub async fn free_async(&self) {
        self.account().call(self, Self::free).await;
    }

    pub(crate) async fn get_async(&self, index: usize) -> Result<Partition> {
        self.account().call_here_if_ready(self, move |dataset| dataset.get(index)).await
    }

    /// Calls a blocking method that needs the change lock, on another thread.
    pub(crate) async fn call_as_change<R: Send + 'static>(
        &self,
        method: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let turn = self.wait_for_change_turn().await;
        self.call_in_turn(turn, method).await
    }

    /// Waits until no other async change of the dataset has a call thread. An edit can take long, and
    /// the calls behind it would each hold one meanwhile.
    ///
    /// `None` if that wait could never end, which is left for the call itself to find.
    async fn wait_for_change_turn(&self) -> Option<ChangeTurn<'_>> {
        loop {
            let joined = self.0.state.lock().start_or_listen(DatasetWork::AsyncChange, "a change");
            match joined.ok()? {
                Joined::Started(turn) => return Some(turn),
                Joined::Listening(turn_ended) => turn_ended.await,
            }
        }
    }

    /// The turn ends with the call, whether the future is polled again, left alone or dropped.
    async fn call_in_turn<R: Send + 'static>(
        &self,
        turn: Option<ChangeTurn<'_>>,
        method: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let Some(turn) = turn else { return self.account().offload(method).await };
        let (actor, _awaited) = turn.hand_over();
        let dataset = self.clone();
        let call = move || {
            let _turn = dataset.0.state.take_over(DatasetWork::AsyncChange);
            // Those who wait for the turn wait for whatever the change does.
            act_for(actor, method)
        };
        self.account().offload(call).await
    }

    /// As [`get_or_compute`](Self::get_or_compute), for a task.
    pub(crate) async fn get_or_compute_async<W: FormatWriter + Send>(
        &self,
        index: usize,
        compute: impl AsyncFnOnce(&mut Async<W>) -> Result<()>,
    ) -> Result<Partition> {
        let is_missing = |found: &Result<Partition>| {
            found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let found = self.get_async(index).await;
        if !is_missing(&found) {
            return found;
        }
        let work = format!("the computation of partition {index} of {self}");
        let computing = loop {
            // A lookup may need the disk, so it cannot share the lock with this. It comes second,
            // so that a partition which appears after it wakes us.
            let joined = self.0.state.lock().start_or_listen(DatasetWork::Compute(index), &work);
            let found = self.get_async(index).await;
            if !is_missing(&found) {
                return found;
            }
            match joined? {
                Joined::Started(computing) => break computing,
                Joined::Listening(woken) => woken.await,
            }
        };
        let mut draft = PartitionDraft::new(self, Some(index));
        // A writer may finish the partition meanwhile, and a lookup must not overwrite its rows.
        draft.if_present = IfPresent::KeepWhileComputing(computing.actor);
        let mut writer = Async::new(W::open(draft), self.account().offloader());
        computing.run(compute(&mut writer)).await?;
        // Publishing waits for a change, which may be waiting for this computation.
        computing.run(writer.finish_with(W::close)).await
    }
}

/// Gives a format's dataset the async forms of the methods that `typed_handles` gives it.
macro_rules! async_handles {
    ([$($generics:tt)*] $dataset:ty, $writer:ty, $partition:ty) => {
        impl<$($generics)*> $dataset {
            /// As [`partition`](Self::partition), without blocking.
            ///
            /// # Errors
            ///
            /// As [`partition`](Self::partition).
            pub async fn partition_async(&self, index: usize) -> $crate::Result<$partition> {
                self.0.get_async(index).await.map(<$partition>::wrap)
            }

            /// As [`Dataset::import_async`](crate::Dataset::import_async), and gives the partition
            /// its type.
            ///
            /// # Errors
            ///
            /// Those of [`Dataset::import`](crate::Dataset::import).
            pub async fn import_async(
                &self,
                index: usize,
                input: impl futures_io::AsyncRead + Unpin,
            ) -> $crate::Result<$partition> {
                self.0.import_async(index, input).await.map(<$partition>::wrap)
            }

            /// As [`get_or_compute`](Self::get_or_compute), with a computation that runs in the
            /// caller's task.
            ///
            /// Of all the tasks and threads that miss, one computes. Tasks that wait for it take no
            /// thread. If its future is dropped, what it has written is freed and one of the others
            /// computes, unless the partition had appeared before the drop.
            ///
            /// # Errors
            ///
            /// As [`get_or_compute`](Self::get_or_compute). A computation that awaits its own
            /// partition, directly or through other computations, gets
            /// [`Deadlock`](crate::ErrorKind::Deadlock).
            pub async fn get_or_compute_async(
                &self,
                index: usize,
                compute: impl AsyncFnOnce(&mut $crate::Async<$writer>) -> $crate::Result<()>,
            ) -> $crate::Result<$partition> {
                self.0.get_or_compute_async(index, compute).await.map(<$partition>::wrap)
            }
        }

        impl<$($generics)*> $crate::Async<$writer> {
            /// Publishes the partition, as the blocking writer's `finish` does. If the future is
            /// dropped, the partition appears whole or not at all.
            ///
            /// # Errors
            ///
            /// Those of the blocking writer's `finish`.
            pub async fn finish(self) -> $crate::Result<$partition> {
                self.finish_with(<$writer>::finish).await
            }
        }
    };
}

pub(crate) use async_handles;
