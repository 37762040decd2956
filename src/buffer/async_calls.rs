//! The async forms of the buffers' calls. Each makes the blocking call on another thread, but for a
//! push that fits in a queue's open block.
//!
//! A single record costs far less than a change of threads. So the sorter and the grouper of records
//! take and give many at a time here, as [`Records`].

use super::batch::{Batch, Hashed, Records};
use super::group::{GroupState, GroupedRecords, RecordGrouper};
#[cfg(feature = "arrow")]
use super::group::{GroupedBatches, Grouper};
use super::partitioned::{HashJoin, JoinStep, Probe, Shuffle};
use super::queue::QueueWriter;
use super::sort::{RecordSorter, SortedRecords};
#[cfg(feature = "arrow")]
use super::sort::{SortedBatches, Sorter};
use crate::account::Revocations;
#[cfg(feature = "arrow")]
use crate::arrow::array::RecordBatch;
use crate::error::{Error, ErrorKind, Result};
use crate::offload::Async;
use futures_core::Stream;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A batch of sorted or grouped records ends once it has this many bytes.
const OUTPUT_BATCH_BYTES: usize = 128 << 10;

/// Gives a holder of revocable memory `into_async`, and its `Async` the means to answer.
macro_rules! async_holder {
    ([$($generics:tt)*] $holder:ty) => {
        impl<$($generics)*> $holder {
            /// The same, for async code.
            pub fn into_async(self) -> Async<Self> {
                let revocations = self.revocations();
                Async::of_holder(self, revocations)
            }
        }

        impl<$($generics)*> Async<$holder> {
            /// Tells a driver when to call [`answer_revocation`](Self::answer_revocation).
            pub fn revocations(&self) -> Revocations {
                self.holder_revocations().clone()
            }

            /// Spills if memory is wanted back. Otherwise it costs one atomic load, and checks nothing.
            ///
            /// # Errors
            ///
            /// Those of the blocking `answer_revocation`.
            pub async fn answer_revocation(&mut self) -> Result<()> {
                if !self.holder_revocations().is_requested() {
                    return Ok(());
                }
                self.call(<$holder>::answer_revocation).await
            }
        }
    };
}

async_holder!([B: Batch + 'static] Shuffle<B>);
async_holder!([B: Batch + 'static, T: Send + 'static] HashJoin<B, T>);
async_holder!([] RecordSorter);
async_holder!([] SortedRecords);
async_holder!([S: GroupState + Send + 'static] RecordGrouper<S>);
async_holder!([S: GroupState + Send + 'static] GroupedRecords<S>);
#[cfg(feature = "arrow")]
async_holder!([] Sorter);
#[cfg(feature = "arrow")]
async_holder!([] SortedBatches);
#[cfg(feature = "arrow")]
async_holder!([S: GroupState + Send + 'static] Grouper<S>);
#[cfg(feature = "arrow")]
async_holder!([S: GroupState + Send + 'static] GroupedBatches<S>);

impl<B: Batch + Send + 'static> Async<QueueWriter<B>> {
    /// As [`QueueWriter::push`].
    ///
    /// # Errors
    ///
    /// As [`QueueWriter::push`].
    pub async fn push(&mut self, batch: B) -> Result<()> {
        if let Some(writer) = self.idle()
            && writer.try_push_to_open_block(&batch)?
        {
            return Ok(());
        }
        self.call(move |writer| writer.push(&batch)).await
    }

    /// As [`QueueWriter::finish`].
    ///
    /// # Errors
    ///
    /// As [`QueueWriter::finish`].
    pub async fn finish(self) -> Result<()> {
        self.finish_with(QueueWriter::finish).await
    }
}

impl<B: Batch + Send + 'static> Async<Shuffle<B>> {
    /// As [`Shuffle::push`].
    ///
    /// # Errors
    ///
    /// As [`Shuffle::push`].
    pub async fn push(&mut self, batch: B, hashes: Vec<u64>) -> Result<()> {
        self.call(move |shuffle| shuffle.push(&batch, &hashes)).await
    }

    /// As [`Shuffle::pop`].
    ///
    /// # Errors
    ///
    /// As [`Shuffle::pop`].
    pub async fn pop(&mut self, partition: usize) -> Result<Option<Hashed<B>>> {
        self.take(partition, move |shuffle| shuffle.pop(partition).transpose()).await.transpose()
    }
}

impl<B: Batch + Send + 'static, T: Send + 'static> Async<HashJoin<B, T>> {
    /// As [`HashJoin::push_build`].
    ///
    /// # Errors
    ///
    /// As [`HashJoin::push_build`].
    pub async fn push_build(&mut self, batch: B, hashes: Vec<u64>) -> Result<()> {
        self.call(move |join| join.push_build(&batch, &hashes)).await
    }

    /// As [`HashJoin::push_probe`].
    ///
    /// # Errors
    ///
    /// As [`HashJoin::push_probe`].
    pub async fn push_probe(&mut self, batch: B, hashes: Vec<u64>) -> Result<()> {
        self.call(move |join| join.push_probe(&batch, &hashes)).await
    }

    /// As [`HashJoin::finish`].
    ///
    /// # Errors
    ///
    /// As [`HashJoin::finish`].
    pub async fn finish(&mut self) -> Result<()> {
        self.call(HashJoin::finish).await
    }

    /// As [`HashJoin::next_probe`], and gives what `probe` makes of the rows and their table. Both
    /// functions run on another thread.
    ///
    /// If the future is dropped, what `probe` made is kept for the next call with the same `R`.
    ///
    /// # Errors
    ///
    /// As [`HashJoin::next_probe`].
    pub async fn next_probe<R: Send + 'static>(
        &mut self,
        build: impl FnMut(Vec<Hashed<B>>) -> Result<T> + Send + 'static,
        probe: impl FnOnce(Probe<'_, B, T>) -> R + Send + 'static,
    ) -> Result<Option<R>> {
        let next = |join: &mut HashJoin<B, T>| Some(join.next_probe(build).transpose()?.map(probe));
        self.take(0, next).await.transpose()
    }

    /// As [`next_probe`](Self::next_probe), for [`HashJoin::next_step`].
    ///
    /// # Errors
    ///
    /// As [`HashJoin::next_step`].
    pub async fn next_step<R: Send + 'static>(
        &mut self,
        build: impl FnMut(Vec<Hashed<B>>) -> Result<T> + Send + 'static,
        take: impl FnOnce(JoinStep<'_, B, T>) -> R + Send + 'static,
    ) -> Result<Option<R>> {
        let next = |join: &mut HashJoin<B, T>| Some(join.next_step(build).transpose()?.map(take));
        self.take(0, next).await.transpose()
    }
}

impl Async<RecordSorter> {
    /// As [`RecordSorter::push`], for each key and the value at the same index.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if there are not as many values as keys, which changes nothing.
    /// Otherwise as [`RecordSorter::push`].
    pub async fn push(&mut self, keys: Records, values: Records) -> Result<()> {
        if keys.len() != values.len() {
            let message = format!("{} keys came with {} values", keys.len(), values.len());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let push = move |sorter: &mut RecordSorter| {
            keys.iter().zip(values.iter()).try_for_each(|(key, value)| sorter.push(key, value))
        };
        self.call(push).await
    }

    /// As [`RecordSorter::spill`].
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::spill`].
    pub async fn spill(&mut self) -> Result<()> {
        self.call(RecordSorter::spill).await
    }

    /// As [`RecordSorter::finish`].
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::finish`].
    pub async fn finish(self) -> Result<Async<SortedRecords>> {
        self.finish_with(RecordSorter::finish).await.map(SortedRecords::into_async)
    }
}

impl Async<SortedRecords> {
    /// The next keys and their values, about 128 KiB of them, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As [`SortedRecords::next_record`].
    pub async fn next_records(&mut self) -> Result<Option<(Records, Records)>> {
        self.take(0, |sorted| next_sorted_records(sorted).transpose()).await.transpose()
    }
}

fn next_sorted_records(sorted: &mut SortedRecords) -> Result<Option<(Records, Records)>> {
    let mut keys = Records::default();
    let mut values = Records::default();
    let mut bytes = 0;
    while bytes < OUTPUT_BATCH_BYTES
        && let Some((key, value)) = sorted.next_record()?
    {
        keys.push(key);
        values.push(value);
        bytes += key.len() + value.len() + 2 * size_of::<usize>();
    }
    Ok((!keys.is_empty()).then_some((keys, values)))
}

impl<S: GroupState + Send + 'static> Async<RecordGrouper<S>> {
    /// As [`RecordGrouper::push`], for each key in turn. `update` is also given the key's index, and
    /// runs on another thread.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`].
    pub async fn push(
        &mut self,
        keys: Records,
        mut update: impl FnMut(&mut S, usize) + Send + 'static,
    ) -> Result<()> {
        let push = move |grouper: &mut RecordGrouper<S>| {
            let mut keys = keys.iter().enumerate();
            keys.try_for_each(|(index, key)| grouper.push(key, |state| update(state, index)))
        };
        self.call(push).await
    }

    /// As [`RecordGrouper::finish`].
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::finish`].
    pub async fn finish(self) -> Result<Async<GroupedRecords<S>>> {
        self.finish_with(RecordGrouper::finish).await.map(GroupedRecords::into_async)
    }
}

impl<S: GroupState + Send + 'static> Async<GroupedRecords<S>> {
    /// The next keys and their states, about 128 KiB of them, or `None` at the end.
    ///
    /// # Errors
    ///
    /// As [`GroupedRecords::next_group`].
    pub async fn next_groups(&mut self) -> Result<Option<(Records, Vec<S>)>> {
        self.take(0, |groups| next_groups(groups).transpose()).await.transpose()
    }
}

fn next_groups<S: GroupState>(groups: &mut GroupedRecords<S>) -> Result<Option<(Records, Vec<S>)>> {
    let mut keys = Records::default();
    let mut states = Vec::new();
    let mut bytes = 0;
    while bytes < OUTPUT_BATCH_BYTES
        && let Some((key, state)) = groups.next_group()?
    {
        bytes += key.len() + size_of::<(usize, S)>() + state.heap_bytes();
        keys.push(key);
        states.push(state);
    }
    Ok((!keys.is_empty()).then_some((keys, states)))
}

#[cfg(feature = "arrow")]
impl Async<Sorter> {
    /// As [`Sorter::push`].
    ///
    /// # Errors
    ///
    /// As [`Sorter::push`].
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.call(move |sorter| sorter.push(&batch)).await
    }

    /// As [`Sorter::spill`].
    ///
    /// # Errors
    ///
    /// As [`Sorter::spill`].
    pub async fn spill(&mut self) -> Result<()> {
        self.call(Sorter::spill).await
    }

    /// As [`Sorter::finish`], and gives a `Stream`.
    ///
    /// # Errors
    ///
    /// As [`Sorter::finish`].
    pub async fn finish(self) -> Result<Async<SortedBatches>> {
        self.finish_with(Sorter::finish).await.map(SortedBatches::into_async)
    }
}

#[cfg(feature = "arrow")]
impl<S: GroupState + Send + 'static> Async<Grouper<S>> {
    /// As [`Grouper::push`]. `update` runs on another thread.
    ///
    /// # Errors
    ///
    /// As [`Grouper::push`].
    pub async fn push(
        &mut self,
        batch: RecordBatch,
        update: impl FnMut(&mut S, usize) + Send + 'static,
    ) -> Result<()> {
        self.call(move |grouper| grouper.push(&batch, update)).await
    }

    /// As [`Grouper::finish`], and gives a `Stream`.
    ///
    /// # Errors
    ///
    /// As [`Grouper::finish`].
    pub async fn finish(self) -> Result<Async<GroupedBatches<S>>> {
        self.finish_with(Grouper::finish).await.map(GroupedBatches::into_async)
    }
}

/// The items of the iterator, each of which is made on another thread.
impl<T: Iterator<Item: Send> + Send + 'static> Stream for Async<T> {
    type Item = T::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T::Item>> {
        self.poll_take(context, 0, || T::next)
    }
}
