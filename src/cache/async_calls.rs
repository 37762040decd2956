//! The async forms that datasets of every format have.
//!
//! Most make the blocking call on another thread. `get_or_compute_async` cannot, since its computation
//! is a future, and since those who wait for one must take no thread. It uses the dataset's
//! [`SingleFlight`](super::single_flight::SingleFlight) itself, so that threads and tasks that miss the
//! same partition share one computation.

use super::dataset::{Dataset, DatasetWork};
use super::draft::{IfPresent, PartitionDraft};
use super::partition::Partition;
use super::single_flight::Joined;
use super::typed::FormatWriter;
use crate::error::{ErrorKind, Result};
use crate::offload::Async;

impl Dataset {
    /// As [`free_partition`](Self::free_partition), without blocking. It goes on if the future is
    /// dropped.
    pub async fn free_partition_async(&self, index: usize) -> bool {
        let dataset = self.clone();
        self.call_as_change(move || dataset.free_partition(index)).await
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
        // An edit can take long, and the calls behind it would each hold a thread meanwhile. A wait
        // that could never end is left for the call itself to find.
        let running = self.0.state.lock().listen(DatasetWork::Change, "a change");
        if let Ok(Some(change_ended)) = running {
            change_ended.await;
        }
        self.account().offload(method).await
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
        draft.if_present = IfPresent::Keep;
        let mut writer = Async::new(W::open(draft), self.account().offloader());
        computing.run(compute(&mut writer)).await?;
        writer.finish_with(W::close).await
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
            /// computes.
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
