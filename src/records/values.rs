//! Any serde type, as lists of bytes.

use super::blocks::Blocks;
use super::format::RecordFormat;
use super::lists::{List, ListBlock, ListWriter};
use super::read_back::ReadBackCheck;
use super::tag::Tag;
use crate::account::Charge;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::{Error, ErrorKind, Result};
use crate::wire;
use serde::{Serialize, de::DeserializeOwned};
use std::marker::PhantomData;

/// A dataset of serde values, each encoded by itself with bincode and decoded when it is read.
///
/// A value that would not read back is [refused](ValueWriter::push) when it is written. A recursive
/// type is decoded by recursion, so import its partitions only from a peer that you trust with
/// your stack.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// let words = store.dataset("words").values::<(String, u64)>()?;
/// let partition = words.get_or_compute(0, |writer| writer.push(&("forebay".into(), 1)))?;
/// assert_eq!(partition.get(0)?, ("forebay".into(), 1));
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Values<T>(Dataset, PhantomData<fn(T) -> T>);

/// One partition of [`Values`].
pub struct ValuePartition<T>(Partition, PhantomData<fn(T) -> T>);

typed_handles!([T: Serialize + DeserializeOwned + Tag] Values<T>, ValueWriter<T>, ValuePartition<T>, PhantomData);

impl<T: Serialize + DeserializeOwned + Tag> ValuePartition<T> {
    /// Its values in order, still encoded. See [`Blocks`] for costs and errors.
    pub fn blocks(&self) -> Result<Blocks<ValueBlock<T>>> {
        Blocks::new(self, |pin, count, rows| {
            ValueBlock(ListBlock::new(pin, count, rows), PhantomData)
        })
    }

    /// Its values in order, with one block pinned at a time. A failed load is the last item.
    pub fn iter(&self) -> Result<impl Iterator<Item = Result<T>> + Send + use<T>> {
        Ok(self.blocks()?.flat_map(|block| {
            (0..block.as_ref().map_or(1, ValueBlock::len)).map(move |at| {
                let block = block.as_ref().map_err(Error::clone)?;
                block.get(at).expect("within the block")
            })
        }))
    }

    /// One value, in constant time. Loads its block if that was spilled. Fails if the index is
    /// past the end, the value does not decode, or as [`Chunk::pin`](crate::Chunk::pin) does.
    pub fn get(&self, index: u64) -> Result<T> {
        decode(List::<(), u8>::at(self, index)?.items())
    }
}

/// Pinned values, which are decoded as they are read.
#[derive(Clone, Debug)]
pub struct ValueBlock<T>(pub(crate) ListBlock<(), u8>, PhantomData<fn() -> T>);

impl<T: DeserializeOwned + Tag> ValueBlock<T> {
    /// How many values it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none, which a block that was read never has.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Decodes one value.
    pub fn get(&self, index: usize) -> Option<Result<T>> {
        self.0.get(index).map(|((), bytes)| decode(bytes))
    }

    /// Decodes each value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<T>> {
        self.0.iter().map(|((), bytes)| decode(bytes))
    }
}

fn decode<T: DeserializeOwned + Tag>(bytes: &[u8]) -> Result<T> {
    wire::decode(bytes).map_err(|why| {
        Error::new(ErrorKind::TypeMismatch, format!("a stored value is no {:?}: {why}", T::tag()))
    })
}

/// Writes one partition of [`Values`], which appears when it is [finished](Self::finish).
/// Dropping it frees what was written.
pub struct ValueWriter<T> {
    lists: ListWriter<(), u8>,
    /// The value being encoded, and the charge for that and for `read_back`.
    scratch: (Vec<u8>, Charge),
    read_back: ReadBackCheck,
    marker: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned + Tag> ValueWriter<T> {
    /// Appends one value.
    ///
    /// Every value is checked. One that has a variant, a field or a first change in a field that
    /// this writer has not yet seen is also decoded, and compared with the original. Beyond that
    /// this costs what [`ListWriter::push`] does.
    ///
    /// # Errors
    ///
    /// A value is refused, and the writer is as it was, with [`ErrorKind::TooLarge`] if it takes
    /// over 128 MiB, and with [`ErrorKind::InvalidInput`] if it cannot be serialised or would not
    /// read back as itself. That is so for `serde_json::Value`, enums marked `untagged` or `tag`,
    /// flattened fields, fields that `skip_serializing_if` leaves out, and skips on one side only.
    ///
    /// Otherwise this fails as [`ListWriter::push`] does.
    pub fn push(&mut self, value: &T) -> Result<()> {
        let (bytes, charge) = &mut self.scratch;
        bytes.clear();
        wire::encode(value, bytes).inspect_err(|_| *bytes = Vec::new())?;
        self.read_back.check(value, bytes).inspect_err(|_| *bytes = Vec::new())?;
        let heap_bytes = bytes.capacity() + self.read_back.heap_bytes();
        if heap_bytes > charge.bytes() {
            self.lists.reserve_scratch(charge, heap_bytes).inspect_err(|_| *bytes = Vec::new())?;
        }
        self.lists.push(&(), bytes)
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails if a write did, or the dataset has been freed.
    pub fn finish(self) -> Result<ValuePartition<T>> {
        self.close().map(ValuePartition::wrap)
    }
}

impl<T: Serialize + DeserializeOwned + Tag> FormatWriter for ValueWriter<T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::values::<T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        let scratch = (Vec::new(), draft.account().empty_charge());
        let read_back = ReadBackCheck::default();
        Self { lists: ListWriter::open(draft), scratch, read_back, marker: PhantomData }
    }

    fn close(self) -> Result<Partition> {
        self.lists.close()
    }
}
