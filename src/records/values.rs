//! Records of any serde type.
//!
//! Each value is encoded by itself, and stored as one record of `Lists<(), u8>`. So a single value
//! can be found and decoded without touching its neighbours. The writer encodes into a scratch
//! buffer first, so that a value that `read_back` refuses leaves nothing in the partition.

use super::blocks::Blocks;
use super::copying_reader::{CopyingReader, READ_BUFFER_BYTES};
use super::format::RecordFormat;
use super::lists::{List, ListBlock, ListWriter};
use super::read_back::ReadBackCheck;
use super::tag::Tag;
use crate::account::{Account, Charge};
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::{Error, ErrorKind, Result};
use crate::wire;
use serde::{Serialize, de::DeserializeOwned};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Range;

/// The largest scratch buffer that a writer keeps between calls, where nobody can take it back. A
/// larger one lasts for one call, and is the caller's memory just as the value is.
const MAX_KEPT_SCRATCH_BYTES: usize = 512;

/// The most values that an iterator copies at once, however short they are.
const MAX_COPIED_VALUES: usize = 128;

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
    /// Its values in order and still encoded, a pinned block at a time.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the budget has no room for the iterator itself. Nothing is
    /// loaded yet; see [`Blocks`] for how a step fails.
    pub fn blocks(&self) -> Result<Blocks<ValueBlock<T>>> {
        Blocks::new(self, |pin, chunk_rows, rows| {
            ValueBlock(ListBlock::new(pin, chunk_rows, rows), PhantomData)
        })
    }

    /// Its values in order. The iterator copies a few KiB of them at a time, and between calls others can
    /// take its block back, so any number can be open at once.
    ///
    /// # Errors
    ///
    /// Those of [`blocks`](Self::blocks). A block that fails to load gives one error, which is the
    /// last item. A value that does not decode gives [`ErrorKind::TypeMismatch`] in its place.
    pub fn iter(&self) -> Result<impl Iterator<Item = Result<T>> + Send + use<T>> {
        let reader = CopyingReader::new(self)?;
        let mut values = EncodedValues { reader, bytes: Vec::new(), unread: VecDeque::new() };
        Ok(std::iter::from_fn(move || values.decode_next()))
    }

    /// One value, in constant time. Loads its block if that was spilled.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if the index is past the end, and [`ErrorKind::TypeMismatch`] if the
    /// value does not decode. Otherwise it fails as a step of [`Blocks`] does.
    pub fn get(&self, index: u64) -> Result<T> {
        // Decoding is the caller's code and may take long, so it gets a copy and not the pin.
        decode(&self.read_row(index, |row| List::<(), u8>::new(row).items().to_vec())?)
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

    /// Decodes one value, or gives `None` if the index is past the block's end.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the stored bytes are no `T`, as when the type has changed and
    /// its [`Tag`] has not.
    pub fn get(&self, index: usize) -> Option<Result<T>> {
        self.0.get(index).map(|((), bytes)| decode(bytes))
    }

    /// Decodes each value.
    ///
    /// # Errors
    ///
    /// Each item fails as [`get`](Self::get) does.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<T>> {
        self.0.iter().map(|((), bytes)| decode(bytes))
    }
}

/// A partition's values, copied out a few at a time, so that no pin is held while one is decoded.
struct EncodedValues {
    reader: CopyingReader,
    bytes: Vec<u8>,
    /// Where each value that has not been decoded yet lies in `bytes`.
    unread: VecDeque<Range<usize>>,
}

impl EncodedValues {
    fn decode_next<T: DeserializeOwned + Tag>(&mut self) -> Option<Result<T>> {
        if self.unread.is_empty()
            && let Err(error) = self.copy_more()
        {
            return Some(Err(error));
        }
        let value = decode(&self.bytes[self.unread.pop_front()?]);
        // Only a single large value makes it longer.
        if self.bytes.len() > READ_BUFFER_BYTES {
            self.bytes = Vec::new();
        }
        Some(value)
    }

    fn copy_more(&mut self) -> Result<usize> {
        self.bytes.clear();
        self.reader.copy_next(|block| {
            let values =
                ListBlock::<(), u8>::new(block.pin.clone(), block.chunk_rows, block.unread.clone());
            for ((), value) in values.iter().take(MAX_COPIED_VALUES) {
                let range = self.bytes.len()..self.bytes.len() + value.len();
                if range.end > READ_BUFFER_BYTES && !self.unread.is_empty() {
                    break;
                }
                self.bytes.extend_from_slice(value);
                self.unread.push_back(range);
            }
            self.unread.len()
        })
    }
}

/// Encodes `value` into an empty buffer, and checks that it will read back.
pub(super) fn encode_checked<T: Serialize + DeserializeOwned + Tag>(
    value: &T,
    bytes: &mut Vec<u8>,
    read_back: &mut ReadBackCheck,
) -> Result<()> {
    wire::encode(value, bytes)?;
    read_back.check(value, bytes)
}

fn decode<T: DeserializeOwned + Tag>(bytes: &[u8]) -> Result<T> {
    wire::decode(bytes).map_err(|why| {
        Error::new(ErrorKind::TypeMismatch, format!("a stored value is no {:?}: {why}", T::tag()))
    })
}

/// Writes one partition of [`Values`], which appears when it is [finished](Self::finish).
/// Dropping it frees what was written. Any number can be open at once, as with
/// [`PodWriter`](crate::PodWriter).
pub struct ValueWriter<T> {
    lists: ListWriter<(), u8>,
    /// The bytes of the value that is being pushed. A small buffer is reused for the next.
    pub(super) scratch: Vec<u8>,
    /// The length of the last value whose buffer was not kept.
    last_len: usize,
    /// Pays for the heap that `scratch` and `read_back` keep between calls.
    charge: Charge,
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
        self.encode_into_scratch(value)?;
        self.push_scratch()
    }

    pub(super) fn encode_into_scratch(&mut self, value: &T) -> Result<()> {
        self.scratch.clear();
        // The next value is likely to be as long as the last, so this spares a large one its regrowth.
        self.scratch.reserve(self.last_len);
        encode_checked(value, &mut self.scratch, &mut self.read_back)
            .inspect_err(|_| self.free_scratch_if_large())
    }

    /// Pays for the heap that the writer keeps, and appends the value that has been encoded.
    pub(super) fn push_scratch(&mut self) -> Result<()> {
        let pushed = self.charge_kept_heap().and_then(|()| self.lists.push(&(), &self.scratch));
        self.free_scratch_if_large();
        pushed
    }

    /// As [`push_scratch`](Self::push_scratch), if that can neither fail nor block. Says whether it has.
    pub(super) fn try_push_scratch(&mut self) -> bool {
        let is_pushed = self.kept_heap_bytes() <= self.charge.bytes()
            && self.lists.try_push(&(), &self.scratch);
        if is_pushed {
            self.free_scratch_if_large();
        }
        is_pushed
    }

    #[inline]
    fn free_scratch_if_large(&mut self) {
        if self.scratch.capacity() > MAX_KEPT_SCRATCH_BYTES {
            self.last_len = std::mem::take(&mut self.scratch).len();
        }
    }

    #[inline]
    fn kept_heap_bytes(&self) -> usize {
        self.scratch.capacity().min(MAX_KEPT_SCRATCH_BYTES) + self.read_back.heap_bytes()
    }

    /// A failure poisons the writer, as one of a push does.
    #[inline]
    fn charge_kept_heap(&mut self) -> Result<()> {
        let bytes = self.kept_heap_bytes();
        if bytes <= self.charge.bytes() {
            return Ok(());
        }
        let writer = &mut self.lists.writer;
        writer.draft().check_not_poisoned()?;
        let charged = writer.draft().account().grow_charge(&mut self.charge, bytes);
        charged.or_else(|error| writer.abandon(error))
    }

    pub(super) fn account(&self) -> &Account {
        self.lists.account()
    }

    /// Publishes the partition, whole, in place of any that had its index.
    ///
    /// # Errors
    ///
    /// Those of [`ListWriter::finish`].
    pub fn finish(self) -> Result<ValuePartition<T>> {
        self.close().map(ValuePartition::wrap)
    }
}

impl<T: Serialize + DeserializeOwned + Tag> FormatWriter for ValueWriter<T> {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::values::<T>().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        let charge = draft.account().empty_charge();
        let read_back = ReadBackCheck::default();
        Self {
            lists: ListWriter::open(draft),
            scratch: Vec::new(),
            last_len: 0,
            charge,
            read_back,
            marker: PhantomData,
        }
    }

    fn close(self) -> Result<Partition> {
        self.lists.close()
    }
}
