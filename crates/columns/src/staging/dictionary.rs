//! The stage for dictionary arrays that are not marked as ordered.
//!
//! Each batch may bring its own dictionary, and a segment has only one. So the stage merges them by
//! value: it takes a [fingerprint](super::fingerprint) of each entry, stages those that are new,
//! and rewrites the keys.
//!
//! Entries that no row uses are left out, with one exception. A small dictionary is usually a list
//! of categories, so the first of a segment is kept whole if that costs little beside its rows.
//! When the batches share one dictionary, its entries keep the order that they had, whichever rows
//! used them first.

use std::slice;

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, DictionaryArray, PrimitiveArray, make_array};
use arrow_buffer::ArrowNativeType;
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;

use super::buffers::{StagedSize, StagingVec, narrow_index};
use super::fingerprint;
use super::interner::Interner;
use super::memory::StagingMemory;
use super::spans::{self, Spans};
use super::stage::{ArrayStage, ValueStage};
use crate::error::Result;

/// The most entries in a dictionary that is kept whole.
const MAX_WHOLE_ENTRIES: usize = 1024;
/// The most bytes of entries in a dictionary that is kept whole.
const MAX_WHOLE_BYTES: usize = 16 << 10;
/// The bytes of entries that may be kept whole however few rows come with them. A larger dictionary
/// needs as many bytes of keys. Otherwise each small block of a buffer, or each short segment of a
/// wide table, would be mostly values that it does not use.
const ALWAYS_WHOLE_BYTES: usize = 256;

/// The stage for an unordered dictionary with keys of the type `K`.
pub(super) struct DictionaryStage<K: ArrowDictionaryKeyType> {
    /// For each row, the position of its value in `entries`. A null row has zero.
    keys: StagingVec<K::Native>,
    /// The distinct values, in the order of their arrival.
    entries: ArrayStage,
    /// The fingerprint of each entry, numbered as `entries` is.
    fingerprints: Interner,
    /// The key that each entry had in the batch that brought it. `finish` sorts the entries by it.
    original_keys: StagingVec<K::Native>,
    /// The bytes of a dictionary that was kept whole, up to [`ALWAYS_WHOLE_BYTES`]. They do not count
    /// toward the segment's size, or a thousand such columns would leave no room for a second row.
    uncounted_bytes: usize,
}

/// The distinct keys that some rows of a batch use.
struct UsedKeys {
    /// The keys, in ascending order.
    keys: Vec<usize>,
    /// By key, its position in `keys`. It is empty if the dictionary has more entries than there
    /// are rows, and `keys` is searched instead.
    positions: Vec<usize>,
}

impl UsedKeys {
    /// The keys of the valid rows in `spans`, for a dictionary of `len` entries.
    fn new<K: ArrowDictionaryKeyType>(keys: &PrimitiveArray<K>, spans: &Spans, len: usize) -> Self {
        let valid = spans::rows(spans).filter(|&row| keys.is_valid(row));
        let valid = valid.map(|row| keys.value(row).as_usize());
        // A few rows of a large dictionary must not cost time for each of its entries.
        if len > spans::count(spans) {
            let mut keys: Vec<usize> = valid.collect();
            keys.sort_unstable();
            keys.dedup();
            return Self { keys, positions: Vec::new() };
        }
        // Mark the keys that are used, and then replace each mark by the key's position.
        let mut positions = vec![0; len];
        valid.for_each(|key| positions[key] = 1);
        let keys: Vec<usize> = (0..len).filter(|&key| positions[key] == 1).collect();
        keys.iter().enumerate().for_each(|(position, &key)| positions[key] = position);
        Self { keys, positions }
    }

    /// Where a used key is in `keys`.
    fn position(&self, key: usize) -> usize {
        let search = || self.keys.partition_point(|&other| other < key);
        self.positions.get(key).copied().unwrap_or_else(search)
    }
}

impl<K: ArrowDictionaryKeyType> DictionaryStage<K> {
    pub(super) fn new(entries: &DataType, memory: &StagingMemory) -> Self {
        let entries = ArrayStage::unordered_in(entries, memory);
        Self {
            keys: StagingVec::new(memory),
            entries,
            fingerprints: Interner::new(memory),
            original_keys: StagingVec::new(memory),
            uncounted_bytes: 0,
        }
    }

    /// Whether to stage all the entries of `source` with these rows. That is so if it is the
    /// segment's first dictionary, and is small beside their keys.
    fn keeps_whole(&self, source: &DictionaryArray<K>, spans: &Spans) -> bool {
        let all = 0..source.values().len();
        let key_bytes = spans::count(spans) * size_of::<K::Native>();
        let max_bytes = key_bytes.clamp(ALWAYS_WHOLE_BYTES, MAX_WHOLE_BYTES);
        self.original_keys.is_empty()
            && (1..=MAX_WHOLE_ENTRIES.min(max_bytes)).contains(&all.end)
            && K::Native::from_usize(all.end - 1).is_some()
            && self.entries.cost(source.values(), slice::from_ref(&all)).bytes <= max_bytes
    }

    /// The entries of `source` to stage with these rows: all of them, or those that the rows use.
    fn entries_to_stage(source: &DictionaryArray<K>, spans: &Spans, is_whole: bool) -> UsedKeys {
        let all = 0..source.values().len();
        if is_whole {
            UsedKeys { keys: all.clone().collect(), positions: all.collect() }
        } else {
            UsedKeys::new(source.keys(), spans, all.end)
        }
    }

    /// A copy of the entries, sorted by the keys that they first had. It changes `keys` to match.
    fn reorder(
        entries: ArrayData,
        original_keys: &[K::Native],
        keys: &mut [K::Native],
    ) -> Result<ArrayData> {
        let mut order: Vec<usize> = (0..original_keys.len()).collect();
        order.sort_by_key(|&entry| original_keys[entry].as_usize());
        let mut sorted = ArrayStage::unordered(entries.data_type());
        let entries = make_array(entries);
        let mut moved = vec![K::Native::default(); order.len()];
        for (position, &entry) in order.iter().enumerate() {
            sorted.append(&entries, slice::from_ref(&(entry..entry + 1)))?;
            moved[entry] = K::Native::usize_as(position);
        }
        keys.iter_mut().for_each(|key| *key = moved[key.as_usize()]);
        sorted.finish()
    }
}

impl<K: ArrowDictionaryKeyType> ValueStage for DictionaryStage<K> {
    fn held(&self) -> StagedSize {
        let index =
            StagedSize::overhead(self.fingerprints.held().heap + self.original_keys.held().heap);
        let mut entries = self.entries.held();
        entries.bytes -= self.uncounted_bytes;
        self.keys.held() + entries + index
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let source = array.as_dictionary::<K>();
        let mut new = Vec::new();
        let mut fingerprint = Vec::new();
        let mut fingerprint_bytes = 0;
        let is_whole = self.keeps_whole(source, spans);
        for key in Self::entries_to_stage(source, spans, is_whole).keys {
            fingerprint.clear();
            fingerprint::write(source.values(), key, &mut fingerprint);
            if self.fingerprints.find(&fingerprint).is_none() {
                spans::join(&mut new, key..key + 1);
                fingerprint_bytes += fingerprint.len();
            }
        }
        let count = spans::count(&new);
        let index =
            self.fingerprints.cost(count, fingerprint_bytes) + self.original_keys.cost(count);
        let mut entries = self.entries.cost(source.values(), &new);
        if is_whole {
            entries.bytes = entries.bytes.saturating_sub(ALWAYS_WHOLE_BYTES);
        }
        self.keys.cost(spans::count(spans))
            + entries
            + StagedSize { bytes: 0, ..index }
            + StagedSize::check_fits::<K::Native>(
                (self.original_keys.len() + count).saturating_sub(1),
            )
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_dictionary::<K>();
        let keys = source.keys();
        let entries = source.values();
        let is_whole = self.keeps_whole(source, spans);
        let used = Self::entries_to_stage(source, spans, is_whole);
        let mut new = Vec::new();
        let mut fingerprint = Vec::new();
        // The staged key for each of `used.keys`.
        let mut staged_keys: Vec<K::Native> = Vec::with_capacity(used.keys.len());
        for &key in &used.keys {
            fingerprint.clear();
            fingerprint::write(entries, key, &mut fingerprint);
            let id = self.fingerprints.intern(&fingerprint)?;
            // The interner gives the next number to a value that it has not seen.
            if id == self.original_keys.len() {
                self.original_keys.push(K::Native::usize_as(key));
                spans::join(&mut new, key..key + 1);
            }
            staged_keys.push(narrow_index(id)?);
        }
        for span in spans {
            self.keys.extend(span.clone().map(|row| match keys.is_valid(row) {
                true => staged_keys[used.position(keys.value(row).as_usize())],
                false => K::Native::default(),
            }));
        }
        self.entries.append(entries, &new)?;
        if is_whole {
            self.uncounted_bytes = self.entries.held().bytes.min(ALWAYS_WHOLE_BYTES);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let Self { mut keys, entries, fingerprints, original_keys, .. } = *self;
        // Reordering copies the entries. The fingerprints are at least as large as those, so
        // freeing them first pays for the copy.
        drop(fingerprints);
        let mut entries = entries.finish()?;
        if !original_keys.is_sorted_by_key(|key| key.as_usize()) {
            entries = Self::reorder(entries, &original_keys, &mut keys)?;
        }
        Ok(parts.add_buffer(keys.finish()).add_child_data(entries))
    }
}
