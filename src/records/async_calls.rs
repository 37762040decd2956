//! The async forms of the record formats' calls.
//!
//! A single record costs far less than a change of threads. So a push that fits in the writer's open
//! chunk, and a `get` whose block is resident, are made on the polling thread. Any other is made on
//! another thread, with a copy of its arguments.

use super::blobs::{Blob, BlobWriter};
use super::blocks::{BlockStream, Blocks};
use super::lists::{List, ListBlock, ListPartition, ListWriter};
use super::pods::{PodBlock, PodPartition, PodWriter};
use super::read_back::ReadBackCheck;
use super::tag::Tag;
use super::values::{ValueBlock, ValuePartition, ValueWriter, encode_checked};
use crate::error::Result;
use crate::offload::Async;
use bytemuck::Pod;
use serde::{Serialize, de::DeserializeOwned};

/// Gives a format's writer `into_async`, and its partition `blocks_async`.
macro_rules! async_records {
    ([$($generics:tt)*] $writer:ty, $partition:ty, $block:ty) => {
        impl<$($generics)*> $writer {
            /// The same writer, for async code.
            pub fn into_async(self) -> Async<Self> {
                let offloader = self.account().offloader();
                Async::new(self, offloader)
            }
        }

        impl<$($generics)*> $partition {
            /// As [`blocks`](Self::blocks), as a `Stream`, and without blocking to open it.
            ///
            /// # Errors
            ///
            /// As [`blocks`](Self::blocks).
            pub async fn blocks_async(&self) -> Result<BlockStream<$block>> {
                let account = self.dataset().account();
                account.call_here_if_ready(self, Self::blocks).await.map(Blocks::into_stream)
            }
        }
    };
}

async_records!([] BlobWriter, Blob, PodBlock<u8>);
async_records!([T: Pod + Tag] PodWriter<T>, PodPartition<T>, PodBlock<T>);
async_records!([H: Pod + Tag, T: Pod + Tag] ListWriter<H, T>, ListPartition<H, T>, ListBlock<H, T>);
async_records!([T: Serialize + DeserializeOwned + Tag] ValueWriter<T>, ValuePartition<T>, ValueBlock<T>);

impl Async<BlobWriter> {
    /// As [`BlobWriter::extend_from_slice`]. Bytes that do not fit in the open chunk are copied to
    /// the heap for the length of the call.
    ///
    /// # Errors
    ///
    /// As [`BlobWriter::extend_from_slice`].
    pub async fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        if self.idle().is_some_and(|writer| writer.0.try_extend(bytes)) {
            return Ok(());
        }
        let bytes = bytes.to_vec();
        self.call(move |writer| writer.extend_from_slice(&bytes)).await
    }
}

impl<T: Pod + Tag + Send> Async<PodWriter<T>> {
    /// As [`PodWriter::push`].
    ///
    /// # Errors
    ///
    /// As [`PodWriter::push`].
    pub async fn push(&mut self, record: &T) -> Result<()> {
        self.extend_from_slice(std::slice::from_ref(record)).await
    }

    /// As [`PodWriter::extend_from_slice`]. Records that do not fit in the open chunk are copied to
    /// the heap for the length of the call.
    ///
    /// # Errors
    ///
    /// As [`PodWriter::extend_from_slice`].
    pub async fn extend_from_slice(&mut self, records: &[T]) -> Result<()> {
        if self.idle().is_some_and(|writer| writer.try_extend(records)) {
            return Ok(());
        }
        let records = records.to_vec();
        self.call(move |writer| writer.extend_from_slice(&records)).await
    }
}

impl<H: Pod + Tag + Send, T: Pod + Tag + Send> Async<ListWriter<H, T>> {
    /// As [`ListWriter::push`].
    ///
    /// # Errors
    ///
    /// As [`ListWriter::push`].
    pub async fn push(&mut self, header: &H, items: &[T]) -> Result<()> {
        if self.idle().is_some_and(|writer| writer.try_push(header, items)) {
            return Ok(());
        }
        let (header, items) = (*header, items.to_vec());
        self.call(move |writer| writer.push(&header, &items)).await
    }
}

impl<T: Serialize + DeserializeOwned + Tag> Async<ValueWriter<T>> {
    /// As [`ValueWriter::push`]. The value is encoded on the polling thread.
    ///
    /// # Errors
    ///
    /// As [`ValueWriter::push`].
    pub async fn push(&mut self, value: &T) -> Result<()> {
        let Some(writer) = self.idle() else {
            // A dropped future's call still has the writer, and with it the scratch buffer.
            let mut bytes = Vec::new();
            encode_checked(value, &mut bytes, &mut ReadBackCheck::default())?;
            let push = move |writer: &mut ValueWriter<T>| {
                writer.scratch = bytes;
                writer.push_scratch()
            };
            return self.call(push).await;
        };
        writer.encode_into_scratch(value)?;
        if writer.try_push_scratch() {
            return Ok(());
        }
        self.call(ValueWriter::push_scratch).await
    }
}

impl<T: Pod + Tag + Send> PodPartition<T> {
    /// As [`get`](Self::get), without blocking.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_async(&self, index: u64) -> Result<T> {
        self.dataset().account().call_here_if_ready(self, move |this| this.get(index)).await
    }
}

impl<H: Pod + Tag, T: Pod + Tag> ListPartition<H, T> {
    /// As [`get`](Self::get), without blocking.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_async(&self, index: u64) -> Result<List<H, T>> {
        self.dataset().account().call_here_if_ready(self, move |this| this.get(index)).await
    }
}

impl<T: Serialize + DeserializeOwned + Tag + Send> ValuePartition<T> {
    /// As [`get`](Self::get), without blocking.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_async(&self, index: u64) -> Result<T> {
        self.dataset().account().call_here_if_ready(self, move |this| this.get(index)).await
    }
}
