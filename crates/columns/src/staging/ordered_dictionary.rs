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

use super::categories::{Agreement, Categories, conflict};
use super::pile::{Pile, Size, narrow};
use super::spans::{self, Spans};
use super::stage::Values;
use crate::error::Result;

/// More than the allocation that a weak reference keeps, once the array in it is gone.
const WEAK_ARRAY_BYTES: usize = 256;

pub(super) struct OrderedDictionary<K: ArrowDictionaryKeyType> {
    field_name: Box<str>,
    keys: Pile<K::Native>,
    categories: Categories,
    /// The last dictionary, if it is a prefix of the staged one. Batches usually share theirs, and
    /// this saves comparing it again. It keeps none of its buffers alive.
    known_prefix: Option<Weak<dyn Array>>,
}

impl<K: ArrowDictionaryKeyType> OrderedDictionary<K> {
    pub(super) fn new(field_name: &str, value_type: &DataType) -> Self {
        Self {
            field_name: field_name.into(),
            keys: Pile::default(),
            categories: Categories::empty(value_type),
            known_prefix: None,
        }
    }

    fn compare(&self, theirs: &ArrayRef) -> Result<Agreement> {
        match &self.known_prefix {
            Some(known) if std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(theirs)) => {
                Ok(Agreement::StringPrefix)
            }
            _ => self.categories.compare(theirs),
        }
    }
}

impl<K: ArrowDictionaryKeyType> Values for OrderedDictionary<K> {
    fn held(&self) -> Size {
        // The dictionary counts as heap, but not toward a segment's size. One that was larger than
        // a segment would otherwise leave room for a single row in each.
        let beside_keys = self.categories.heap_bytes() + self.field_name.len() + WEAK_ARRAY_BYTES;
        self.keys.held() + Size::overhead(beside_keys)
    }

    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let theirs = array.as_dictionary::<K>().values();
        let dictionary = match self.compare(theirs) {
            Ok(Agreement::StringPrefix) => Size::NONE,
            Ok(Agreement::Subset(positions)) => {
                Size::reaching::<K::Native>(positions.into_iter().max().unwrap_or(0))
            }
            // The first dictionary keeps its keys, even if it has more values than they can reach.
            Ok(Agreement::Merge(plan)) if self.categories.values().is_empty() => {
                self.categories.merged_size(theirs, &plan)
            }
            Ok(Agreement::Merge(plan)) => {
                self.categories.merged_size(theirs, &plan)
                    + Size::reaching::<K::Native>(plan.len() - 1)
            }
            Ok(Agreement::Conflict) | Err(_) => Size { overflows: true, ..Size::NONE },
        };
        self.keys.cost(spans::count(spans)) + Size { bytes: 0, ..dictionary }
    }

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        let source = array.as_dictionary::<K>();
        let theirs = source.values();
        // Our key for each of theirs, unless they are the same.
        let positions = match self.compare(theirs)? {
            Agreement::StringPrefix => None,
            Agreement::Subset(positions) => Some(positions),
            Agreement::Merge(plan) => {
                self.categories = self.categories.merged(theirs, &plan)?;
                // With no values so far, the staged keys are all placeholders for nulls.
                if !plan.our_positions.is_empty() {
                    for key in self.keys.iter_mut() {
                        *key = narrow(plan.our_positions[key.as_usize()])?;
                    }
                }
                Some(plan.their_positions)
            }
            Agreement::Conflict => return Err(conflict(&self.field_name)),
        };
        let positions = positions.filter(|all| !all.iter().copied().eq(0..all.len()));
        self.known_prefix = positions.is_none().then(|| Arc::downgrade(theirs));

        let keys = source.keys();
        self.keys.reserve(spans::count(spans));
        for row in spans::rows(spans) {
            let key = match &positions {
                // The key under a null may be anything, so it is not copied.
                _ if keys.is_null(row) => K::Native::default(),
                Some(positions) => narrow(positions[keys.value(row).as_usize()])?,
                None => keys.value(row),
            };
            self.keys.push(key);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        Ok(parts.add_buffer(self.keys.finish()).add_child_data(self.categories.values().to_data()))
    }
}
