//! The stage for dictionary arrays that are not marked as ordered. It merges them by value.
//!
//! A small dictionary is a list of categories, and the first of a segment is kept whole. Otherwise
//! entries that no row uses are left out. The entries of a dictionary that the batches share keep
//! the order that they had.

use std::slice;

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, DictionaryArray, PrimitiveArray, make_array};
use arrow_buffer::ArrowNativeType;
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;

use super::fingerprint;
use super::interner::Interner;
use super::pile::{Pile, Size, narrow};
use super::spans::{self, Spans};
use super::stage::{Stage, Values};
use crate::error::Result;

/// The most entries, and bytes of them, in a dictionary that is kept whole.
const SMALL: (usize, usize) = (1024, 16 << 10);

pub(super) struct Dictionary<K: ArrowDictionaryKeyType> {
    keys: Pile<K::Native>,
    entries: Stage,
    /// The fingerprint of each entry.
    known: Interner,
    /// The key that each entry had in the batch that brought it.
    ranks: Pile<K::Native>,
}

/// The distinct keys of some rows.
struct Used {
    /// Ascending.
    keys: Vec<usize>,
    /// By key, its position in `keys`. Empty where the dictionary is too large next to the rows.
    positions: Vec<usize>,
}

impl Used {
    fn new<K: ArrowDictionaryKeyType>(keys: &PrimitiveArray<K>, spans: &Spans, len: usize) -> Self {
        let valid = spans::rows(spans).filter(|&row| keys.is_valid(row));
        let valid = valid.map(|row| keys.value(row).as_usize());
        if len > spans::count(spans) {
            let mut keys: Vec<usize> = valid.collect();
            keys.sort_unstable();
            keys.dedup();
            return Self { keys, positions: Vec::new() };
        }
        let mut positions = vec![0; len];
        valid.for_each(|key| positions[key] = 1);
        let keys: Vec<usize> = (0..len).filter(|&key| positions[key] == 1).collect();
        keys.iter().enumerate().for_each(|(position, &key)| positions[key] = position);
        Self { keys, positions }
    }

    fn position(&self, key: usize) -> usize {
        let search = || self.keys.partition_point(|&other| other < key);
        self.positions.get(key).copied().unwrap_or_else(search)
    }
}

impl<K: ArrowDictionaryKeyType> Dictionary<K> {
    pub(super) fn new(entries: &DataType) -> Self {
        let entries = Stage::unordered(entries);
        Self { keys: Pile::default(), entries, known: Interner::default(), ranks: Pile::default() }
    }

    /// The entries of `source` to stage with these rows.
    fn wanted(&self, source: &DictionaryArray<K>, spans: &Spans) -> Used {
        let all = 0..source.values().len();
        let whole = self.ranks.is_empty()
            && (1..=SMALL.0).contains(&all.end)
            && K::Native::from_usize(all.end - 1).is_some()
            && self.entries.cost(source.values(), slice::from_ref(&all)).bytes <= SMALL.1;
        if whole {
            Used { keys: all.clone().collect(), positions: all.collect() }
        } else {
            Used::new(source.keys(), spans, all.end)
        }
    }

    /// The entries in the order of their ranks, with `keys` changed to match.
    fn reorder(
        entries: ArrayData,
        ranks: &[K::Native],
        keys: &mut [K::Native],
    ) -> Result<ArrayData> {
        let mut order: Vec<usize> = (0..ranks.len()).collect();
        order.sort_by_key(|&entry| ranks[entry].as_usize());
        let mut sorted = Stage::unordered(entries.data_type());
        let (entries, mut moved) = (make_array(entries), vec![K::Native::default(); order.len()]);
        for (position, &entry) in order.iter().enumerate() {
            sorted.append(&entries, slice::from_ref(&(entry..entry + 1)))?;
            moved[entry] = K::Native::usize_as(position);
        }
        keys.iter_mut().for_each(|key| *key = moved[key.as_usize()]);
        sorted.finish()
    }
}

impl<K: ArrowDictionaryKeyType> Values for Dictionary<K> {
    fn held(&self) -> Size {
        let index = Size::overhead(self.known.held().heap + self.ranks.held().heap);
        self.keys.held() + self.entries.held() + index
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let source = array.as_dictionary::<K>();
        let (mut new, mut print, mut printed) = (Vec::new(), Vec::new(), 0);
        for key in self.wanted(source, spans).keys {
            print.clear();
            fingerprint::write(source.values(), key, &mut print);
            if self.known.find(&print).is_none() {
                spans::join(&mut new, key..key + 1);
                printed += print.len();
            }
        }
        let count = spans::count(&new);
        let index = self.known.cost(count, printed) + self.ranks.cost(count);
        self.keys.cost(spans::count(spans))
            + self.entries.cost(source.values(), &new)
            + Size { bytes: 0, ..index }
            + Size::reaching::<K::Native>((self.ranks.len() + count).saturating_sub(1))
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_dictionary::<K>();
        let (keys, entries) = (source.keys(), source.values());
        let used = self.wanted(source, spans);
        let (mut new, mut print) = (Vec::new(), Vec::new());
        let mut staged_keys: Vec<K::Native> = Vec::with_capacity(used.keys.len());
        for &key in &used.keys {
            print.clear();
            fingerprint::write(entries, key, &mut print);
            let id = self.known.intern(&print)?;
            if id == self.ranks.len() {
                self.ranks.push(K::Native::usize_as(key));
                spans::join(&mut new, key..key + 1);
            }
            staged_keys.push(narrow(id)?);
        }
        for span in spans {
            self.keys.extend(span.clone().map(|row| match keys.is_valid(row) {
                true => staged_keys[used.position(keys.value(row).as_usize())],
                false => K::Native::default(),
            }));
        }
        self.entries.append(entries, &new)
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let Self { mut keys, entries, known, ranks } = *self;
        // The fingerprints are at least as large as the entries, and make room for their copy.
        drop(known);
        let mut entries = entries.finish()?;
        if !ranks.is_sorted_by_key(|rank| rank.as_usize()) {
            entries = Self::reorder(entries, &ranks, &mut keys)?;
        }
        Ok(parts.add_buffer(keys.finish()).add_child_data(entries))
    }
}
