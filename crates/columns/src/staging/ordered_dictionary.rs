//! The stage for a dictionary whose field is marked as ordered.
//!
//! It keeps the dictionary whole and in order; [`categories`](super::categories) has the rules.
//! Rows whose dictionary cannot merge with the staged one are costed as an overflow. So a writer
//! ends its segment or block and starts the next with them, and every row comes back with the
//! order that it came with.

use std::sync::{Arc, Weak};

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ArrowNativeType;
use arrow_data::ArrayDataBuilder;
use arrow_schema::DataType;

use super::buffers::{StagedSize, StagingVec, narrow_index};
use super::categories::{Categories, DictionaryMatch, conflict};
use super::memory::StagingMemory;
use super::spans::{self, Spans};
use super::stage::ValueStage;
use crate::error::Result;

/// An upper bound on the allocation that a weak reference keeps once the array in it is dropped.
const WEAK_ARRAY_BYTES: usize = 256;

/// The stage for an ordered dictionary with keys of the type `K`.
pub(super) struct OrderedDictionaryStage<K: ArrowDictionaryKeyType> {
    /// The field's name, for the message of a conflict.
    field_name: Box<str>,
    /// For each row, the position of its value in `categories`. A null row has zero.
    keys: StagingVec<K::Native>,
    categories: Categories,
    /// The last batch's dictionary, if it is a prefix of the staged one. Batches usually share
    /// theirs, so its address saves comparing it again. The weak reference stops that address from
    /// being reused, and keeps none of the buffers alive.
    known_prefix: Option<Weak<dyn Array>>,
}

impl<K: ArrowDictionaryKeyType> OrderedDictionaryStage<K> {
    pub(super) fn new(field_name: &str, value_type: &DataType, memory: &StagingMemory) -> Self {
        Self {
            field_name: field_name.into(),
            keys: StagingVec::new(memory),
            categories: Categories::empty(value_type),
            known_prefix: None,
        }
    }

    /// How a batch's dictionary relates to the staged one.
    fn compare(&self, theirs: &ArrayRef) -> Result<DictionaryMatch> {
        match &self.known_prefix {
            Some(known) if std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(theirs)) => {
                Ok(DictionaryMatch::Prefix)
            }
            _ => self.categories.compare(theirs),
        }
    }
}

impl<K: ArrowDictionaryKeyType> ValueStage for OrderedDictionaryStage<K> {
    fn held(&self) -> StagedSize {
        // The dictionary counts as heap, but not toward a segment's size. One that was larger than
        // a segment would otherwise leave room for a single row in each.
        let beside_keys = self.categories.heap_bytes() + self.field_name.len() + WEAK_ARRAY_BYTES;
        self.keys.held() + StagedSize::overhead(beside_keys)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let theirs = array.as_dictionary::<K>().values();
        let dictionary = match self.compare(theirs) {
            Ok(DictionaryMatch::Prefix) => StagedSize::NONE,
            Ok(DictionaryMatch::Replace(next)) => {
                StagedSize::overhead(next.heap_bytes() - self.categories.heap_bytes())
            }
            Ok(DictionaryMatch::Subset(positions)) => {
                StagedSize::check_fits::<K::Native>(positions.into_iter().max().unwrap_or(0))
            }
            // The first dictionary keeps its keys, even if it has more values than they can reach.
            Ok(DictionaryMatch::Merge(plan)) if self.categories.values().is_empty() => {
                self.categories.merged_size(theirs, &plan)
            }
            Ok(DictionaryMatch::Merge(plan)) => {
                self.categories.merged_size(theirs, &plan)
                    + StagedSize::check_fits::<K::Native>(plan.len() - 1)
            }
            Ok(DictionaryMatch::Conflict) | Err(_) => {
                StagedSize { overflows: true, ..StagedSize::NONE }
            }
        };
        self.keys.cost(spans::count(spans)) + StagedSize { bytes: 0, ..dictionary }
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_dictionary::<K>();
        let theirs = source.values();
        // Our key for each of their keys, or `None` if the keys can be copied as they are.
        let positions = match self.compare(theirs)? {
            DictionaryMatch::Prefix => None,
            DictionaryMatch::Replace(next) => {
                self.categories = next;
                None
            }
            DictionaryMatch::Subset(positions) => Some(positions),
            DictionaryMatch::Merge(plan) => {
                self.categories = self.categories.merged(theirs, &plan)?;
                // New values may have come between the old, so the staged keys move. With no values
                // so far, they are all placeholders for nulls, and stay.
                if !plan.our_positions.is_empty() {
                    for key in self.keys.iter_mut() {
                        *key = narrow_index(plan.our_positions[key.as_usize()])?;
                    }
                }
                Some(plan.their_positions)
            }
            DictionaryMatch::Conflict => return Err(conflict(&self.field_name)),
        };
        // If every key maps to itself, their dictionary is a prefix of the merged one.
        let positions = positions.filter(|all| !all.iter().copied().eq(0..all.len()));
        self.known_prefix = positions.is_none().then(|| Arc::downgrade(theirs));

        let keys = source.keys();
        self.keys.reserve(spans::count(spans));
        for row in spans::rows(spans) {
            let key = match &positions {
                // The key under a null may be anything, so it is not copied.
                _ if keys.is_null(row) => K::Native::default(),
                Some(positions) => narrow_index(positions[keys.value(row).as_usize()])?,
                None => keys.value(row),
            };
            self.keys.push(key);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let values = self.categories.into_compact()?;
        Ok(parts.add_buffer(self.keys.finish()).add_child_data(values.to_data()))
    }
}
