//! The values of an Arrow dictionary, stored once for many segments.
//!
//! An ordered dictionary comes back whole, so each segment would store all of its values again.
//! Instead they are encoded as a column of their own, which becomes the dictionary column's *shared
//! table*. Each segment then has the [nested](crate::nested) form, with an empty child where the
//! values would be.
//!
//! That form never leaves the process, and validation refuses it. An export puts the values back in
//! their place, with [`SharedValues::inlined`].

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use bytes::Bytes;

use super::decoder::Decoder;
use super::encoder::{Encoder, SearchEffort};
use super::encodings::ints::SearchOptions;
use super::encodings::{Encoding, validity};
use super::format::{EncodedColumn, ValueKind};
use super::staging::same_values;
use super::wire::{Cursor, Trust, put_bytes, put_count};
use super::{nested, numbers, validate};
use crate::error::Result;

/// Fewer bytes of values than this do not repay a chunk of their own.
const MIN_SHARED_BYTES: usize = 512;

/// A dictionary array whose values are worth sharing between segments.
pub struct SharedValues<'a> {
    array: &'a dyn Array,
    values: &'a ArrayRef,
    plain_bytes: usize,
}

impl<'a> SharedValues<'a> {
    /// `None` unless `array` is a dictionary, and its values are large enough to share.
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        let values = array.as_any_dictionary_opt()?.values();
        let plain_bytes = EncodedColumn::plain(values).len();
        let can_share = plain_bytes >= MIN_SHARED_BYTES && values.len() <= nested::MAX_ROWS;
        can_share.then_some(Self { array, values, plain_bytes })
    }

    /// The values. To make the shared table, encode them as the last segment of a new column.
    pub fn values(&self) -> &'a ArrayRef {
        self.values
    }

    /// An upper bound on the heap that [`are_in`](Self::are_in) takes, for a table that is not plain
    /// and was made of as many bytes of values.
    pub fn comparing_bound(&self) -> usize {
        Encoder::scratch_bound(self.values, SearchEffort::Light)
    }

    /// The size of the values in the plain layout. A table of another size has other values.
    pub fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }

    /// Whether `table` has exactly these values, in this order. A plain one must be aligned.
    pub fn are_in(&self, table: Bytes) -> bool {
        let rows = self.values.len();
        let decode = || -> Result<ArrayRef> {
            let validated = validate(self.values.data_type(), rows, &table.into())?;
            Decoder::open(&validated.column)?.read(0..rows)
        };
        decode().is_ok_and(|stored| same_values(&stored, self.values))
    }

    /// An upper bound on the heap that [`encode_keys`](Self::encode_keys) takes, its result included.
    pub fn keys_scratch_bound(&self, effort: SearchEffort) -> usize {
        Encoder::scratch_bound(self.array.as_any_dictionary().keys(), effort)
    }

    /// Encodes the column without its values. It must be stored with a shared table that has them.
    pub fn encode_keys(&self, effort: SearchEffort) -> EncodedColumn {
        let valid = validity::of(self.array);
        let search = SearchOptions::new(effort.depth());
        let keys = self.array.as_any_dictionary().keys();
        let (keys, _) = numbers::encode(keys, search.with_valid(valid.as_ref()), None)
            .expect("a dictionary's keys are integers");
        let mut out = vec![ValueKind::Nested as u8];
        validity::write(valid.as_ref(), search, &mut out);
        out.push(Encoding::Nested as u8);
        put_count(&mut out, self.values.len());
        let child_len = 0;
        put_count(&mut out, child_len);
        put_bytes(&mut out, &keys);
        EncodedColumn::new(Encoding::Nested, out)
    }

    /// The parts of a dictionary column of `rows` rows that has its values within it, given its
    /// stored bytes and its shared table. `None` if it has them within it already.
    pub fn inlined(column: &Bytes, rows: usize, table: &Bytes) -> Option<[Bytes; 3]> {
        let mut cursor = Cursor::new(column, Trust::Known);
        ValueKind::read(&mut cursor).ok().filter(|&kind| kind == ValueKind::Nested)?;
        validity::open(rows, &mut cursor).ok()?;
        Encoding::read(&mut cursor).ok()?;
        let _value_count = cursor.count().ok()?;
        let mut head = cursor.since(0).to_vec();
        cursor.count().ok().filter(|&child_len| child_len == 0)?;
        put_count(&mut head, table.len());
        Some([head.into(), table.clone(), column.slice(cursor.position()..)])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{DictionaryArray, Int16Array, Int64Array};

    use super::*;
    use crate::{ErrorKind, StoredColumn, aligned_copy};

    #[test]
    fn validation_takes_a_column_only_with_its_values_inlined() {
        const ROWS: usize = 300;
        let keys = Int16Array::from_iter((0..ROWS as i16).map(|row| (row > 0).then_some(row % 7)));
        let array = DictionaryArray::new(keys, Arc::new(Int64Array::from_iter_values(0..1000)));
        let shared = SharedValues::of(&array).unwrap();
        let bytes = |column: EncodedColumn| aligned_copy(&Vec::from_iter(column.parts()).concat());
        let column = bytes(shared.encode_keys(SearchEffort::Full));
        let table = bytes(EncodedColumn::plain(shared.values()));
        assert!(shared.are_in(table.clone()));
        assert!(
            !shared.are_in(bytes(EncodedColumn::plain(&Int64Array::from_iter_values(1..1001))))
        );

        let inlined = Bytes::from(SharedValues::inlined(&column, ROWS, &table).unwrap().concat());
        assert!(SharedValues::inlined(&inlined, ROWS, &table).is_none());
        let trusted = validate(array.data_type(), ROWS, &inlined.into()).unwrap().column;
        assert_eq!(*Decoder::open(&trusted).unwrap().read(0..ROWS).unwrap(), array);

        let stored = StoredColumn { bytes: column, table: Some(table), base: None };
        let refusal = validate(array.data_type(), ROWS, &stored).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Corrupt);
    }
}
