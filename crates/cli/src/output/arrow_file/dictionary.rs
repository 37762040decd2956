//! Merges the dictionaries of many batches into the one that an Arrow IPC file allows a field.
//!
//! Each new value is appended to the merged dictionary, so a key that has been given out never
//! changes. That lets a batch's keys be rewritten as it arrives, before the dictionary is complete.

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, ArrayRef, UInt64Array, cast::AsArray};
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_data::ArrayData;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::take::take;
use indexmap::IndexSet;

/// The advice that ends each of this module's errors.
const USE_A_STREAM: &str = "write an Arrow stream (.arrows), whose dictionaries can change";

/// The distinct values of all the dictionaries merged so far, in order of first appearance.
pub struct MergedDictionary {
    value_type: DataType,
    is_ordered: bool,
    /// Turns values of any type into bytes that are equal when the values are, and back.
    converter: RowConverter,
    /// The values, as the converter's bytes. A value's position is its key.
    values: IndexSet<Box<[u8]>>,
    /// The dictionary that was merged last, and the new key of each of its entries. Consecutive
    /// batches often share a dictionary, which then need not be hashed again.
    latest: Option<(ArrayData, UInt64Array)>,
}

impl MergedDictionary {
    /// Starts an empty dictionary. Fails for the few types whose values cannot be compared.
    pub fn new(value_type: &DataType, is_ordered: bool) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(value_type.clone())]);
        let converter = converter.ok().with_context(|| {
            format!("dictionaries of {value_type} cannot be merged; {USE_A_STREAM}")
        })?;
        let value_type = value_type.clone();
        Ok(Self { value_type, is_ordered, converter, values: IndexSet::new(), latest: None })
    }

    /// Adds the dictionary of `array`, and returns the array's keys into the merged dictionary.
    ///
    /// Fails if the keys' type is too narrow for that, or if the order of an ordered dictionary
    /// cannot be kept.
    pub fn merge(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let array = array.as_any_dictionary();
        let entries = array.values().to_data();
        let new_keys = match self.latest.take() {
            Some((latest, new_keys)) if latest.ptr_eq(&entries) => new_keys,
            _ => self.insert(array.values())?,
        };
        let keys = take(&new_keys, array.keys(), None)?;
        self.latest = Some((entries, new_keys));

        let key_type = array.keys().data_type();
        // Arrow's "safe" cast would turn a key that overflows into a null.
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&keys, key_type, &strictly).ok().with_context(|| {
            format!("it has more distinct values than keys of {key_type} allow; {USE_A_STREAM}")
        })
    }

    /// Adds those of `entries` that are new, and returns the merged key of each entry.
    fn insert(&mut self, entries: &ArrayRef) -> Result<UInt64Array> {
        let rows = self.converter.convert_columns(std::slice::from_ref(entries))?;
        let insert = |row: arrow_row::Row| self.values.insert_full(row.data().into()).0 as u64;
        let new_keys = UInt64Array::from_iter_values(rows.iter().map(insert));
        ensure!(
            !self.is_ordered || new_keys.values().is_sorted(),
            "its ordered dictionaries do not agree on one order; {USE_A_STREAM}"
        );
        Ok(new_keys)
    }

    /// Returns the values as an array, each at the position of its key.
    pub fn into_values(self) -> Result<ArrayData> {
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(self.values.iter().map(|it| parser.parse(it)))?;
        // If the values have dictionaries nested in them, the converter gives those back as plain
        // values. The cast restores the type.
        Ok(cast(&columns[0], &self.value_type)?.to_data())
    }
}
