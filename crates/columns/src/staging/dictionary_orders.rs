//! The ordered dictionaries of a buffer that takes rows apart, as the sorter and the grouper do.
//!
//! [`DictionaryOrders`] describes the steps, and [`categories`](super::categories) the rules by
//! which two dictionaries merge. Ordered fields may be nested at any depth. Every function here
//! walks a column's type depth first, so the n-th ordered field that it meets belongs to the n-th
//! dictionary.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{Buffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::categories::{Categories, DictionaryMatch, conflict};
use super::fingerprint;
use super::interner::Interner;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::{any_field, child_fields, is_ordered_dictionary, with_child_fields};
use crate::ordered::{KeyRange, for_each_entry};

/// Remembers one dictionary for each ordered field within some columns.
///
/// A sorter or a grouper stores a dictionary's value with each row, and mixes the rows of all its
/// batches. The order of an ordered dictionary is part of the data, so it must be given back to
/// every batch that comes out:
///
/// 1. [`prepare`](Self::prepare) merges a batch's dictionaries with those remembered, and changes
///    nothing.
/// 2. The buffer [commits](Self::commit) the result, and charges for it.
/// 3. [`restore`](Self::restore) looks each value of an output batch up again.
#[derive(Default)]
pub struct DictionaryOrders {
    /// The columns that have such a field, each with its position.
    columns: Vec<(usize, FieldRef)>,
    /// The dictionaries, in the order that a depth-first walk of those columns meets their fields.
    orders: Vec<IndexedDictionary>,
}

/// The merged dictionaries from [`DictionaryOrders::prepare`], which have yet to be committed.
pub struct OrderChanges(Vec<(usize, OrderChange)>);

/// What a batch does to one dictionary.
enum OrderChange {
    /// It has the same values in other buffers, so the index stays as it is.
    SameValues(Categories),
    NewValues(IndexedDictionary),
}

/// A dictionary, and an index from its values to their keys.
struct IndexedDictionary {
    categories: Categories,
    fingerprints: Interner,
    /// By the number of a fingerprint, the first key that has that value.
    keys: Vec<usize>,
}

impl DictionaryOrders {
    /// The heap that a buffer with an ordered dictionary adds to its minimum memory, so that the
    /// usual few categories never need more.
    const ALLOWANCE: usize = 32 << 10;

    /// Starts with an empty dictionary for each ordered field within `fields`.
    pub fn new<'a>(fields: impl IntoIterator<Item = &'a FieldRef>) -> Self {
        let mut this = Self::default();
        for (position, field) in fields.into_iter().enumerate() {
            if any_field(field, is_ordered_dictionary) {
                this.columns.push((position, field.clone()));
                this.add_empty_orders(field);
            }
        }
        this
    }

    fn add_empty_orders(&mut self, field: &Field) {
        match field.data_type() {
            DataType::Dictionary(_, value_type) if is_ordered_dictionary(field) => {
                let categories = Categories::empty(value_type);
                let fingerprints = Interner::default();
                self.orders.push(IndexedDictionary { categories, fingerprints, keys: Vec::new() });
            }
            other => child_fields(other).iter().for_each(|child| self.add_empty_orders(child)),
        }
    }

    /// The bytes that a buffer must have charged for these dictionaries. That is at least 32 KiB,
    /// which covers the usual few categories, or zero if there is no ordered field.
    pub fn charged_bytes(&self) -> usize {
        let held: usize = self.orders.iter().map(IndexedDictionary::heap_bytes).sum();
        if self.orders.is_empty() { 0 } else { held.max(Self::ALLOWANCE) }
    }

    /// Merges the dictionaries of a batch with those remembered. `column_at` gives the batch's
    /// column for a field's position, which must have that field's type.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`] if a dictionary does not make a single order with those before
    ///   it.
    /// - [`ErrorKind::TooLarge`] if together they have more values than their keys can reach.
    /// - [`ErrorKind::TypeMismatch`] if a dictionary's values have another type than those before.
    ///
    /// # Panics
    ///
    /// It may panic if a column differs from its field's type in another way.
    pub fn prepare<'a>(&self, column_at: impl Fn(usize) -> &'a ArrayRef) -> Result<OrderChanges> {
        let mut found = Vec::new();
        for (position, field) in &self.columns {
            find_dictionaries(field.name(), field, &column_at(*position).to_data(), &mut found);
        }
        let mut changes = Vec::new();
        for (index, (order, dictionary)) in self.orders.iter().zip(found).enumerate() {
            let FoundDictionary { column_name, most_values, values } = dictionary;
            let next = match order.categories.compare(&values)? {
                DictionaryMatch::Prefix | DictionaryMatch::Subset(_) => continue,
                DictionaryMatch::Replace(next)
                    if values.len() == order.categories.values().len() =>
                {
                    changes.push((index, OrderChange::SameValues(next)));
                    continue;
                }
                DictionaryMatch::Replace(next) => next,
                DictionaryMatch::Merge(plan) => order.categories.merged(&values, &plan)?,
                DictionaryMatch::Conflict => return Err(conflict(column_name)),
            };
            // The first dictionary keeps its keys, even if it has more values than they can reach.
            if next.values().len() > most_values && !order.keys.is_empty() {
                return Err(too_many_values(column_name));
            }
            changes.push((index, OrderChange::NewValues(IndexedDictionary::new(next)?)));
        }
        Ok(OrderChanges(changes))
    }

    /// Takes the merged dictionaries, and returns by how much the buffer's charge must grow.
    pub fn commit(&mut self, OrderChanges(changes): OrderChanges) -> usize {
        let before = self.charged_bytes();
        for (index, change) in changes {
            match change {
                OrderChange::SameValues(categories) => self.orders[index].categories = categories,
                OrderChange::NewValues(order) => self.orders[index] = order,
            }
        }
        self.charged_bytes().saturating_sub(before)
    }

    /// Gives the columns of an output batch their ordered dictionaries back. In place of any
    /// dictionary, a column may have one with other keys, or its plain values.
    ///
    /// # Errors
    ///
    /// If a column has a value that was in none of the committed dictionaries.
    pub fn restore(&self, columns: &mut [ArrayRef]) -> Result<(), ArrowError> {
        let mut orders = self.orders.iter();
        for (position, field) in &self.columns {
            let restored = restore_field(field, columns[*position].to_data(), &mut orders)?;
            columns[*position] = make_array(restored);
        }
        Ok(())
    }
}

/// The values of an ordered dictionary within a batch.
struct FoundDictionary<'a> {
    column_name: &'a str,
    /// How many values its keys can reach.
    most_values: usize,
    values: ArrayRef,
}

/// Appends to `found` each ordered dictionary within `data`, depth first.
fn find_dictionaries<'a>(
    column_name: &'a str,
    field: &Field,
    data: &ArrayData,
    found: &mut Vec<FoundDictionary<'a>>,
) {
    match field.data_type() {
        DataType::Dictionary(key_type, _) if is_ordered_dictionary(field) => {
            let values = make_array(data.child_data()[0].clone());
            found.push(FoundDictionary {
                column_name,
                most_values: key_capacity(key_type),
                values,
            });
        }
        other => {
            for (child, data) in child_fields(other).iter().zip(data.child_data()) {
                find_dictionaries(column_name, child, data, found);
            }
        }
    }
}

/// How many values keys of this type can tell apart.
fn key_capacity(key_type: &DataType) -> usize {
    let count = KeyRange::of(key_type).map_or(0, |keys| keys.max.as_i128() + 1);
    count.try_into().unwrap_or(usize::MAX)
}

fn too_many_values(column_name: &str) -> Error {
    let message = format!(
        "the ordered dictionaries of {column_name:?} have more values together than its keys can \
         reach. Give it a wider type of key."
    );
    Error::new(ErrorKind::TooLarge, message)
}

/// `data` with the next of `orders` as the dictionary of each ordered field within `field`.
fn restore_field<'a>(
    field: &Field,
    data: ArrayData,
    orders: &mut impl Iterator<Item = &'a IndexedDictionary>,
) -> Result<ArrayData, ArrowError> {
    if !any_field(field, is_ordered_dictionary) {
        return Ok(data);
    }
    let wanted_children = child_fields(field.data_type());
    if let DataType::Dictionary(key_type, _) = field.data_type() {
        if is_ordered_dictionary(field) {
            let order = orders.next().expect("each ordered field has an order");
            return order.encode(key_type, &make_array(data));
        }
        if !matches!(data.data_type(), DataType::Dictionary(..)) {
            // This dictionary has become its plain values, and stays so.
            return restore_field(&wanted_children[0], data, orders);
        }
    }

    // A child's type changes when its dictionary is restored, so the parent's type is rebuilt too.
    let mut fields = child_fields(data.data_type());
    let mut children = Vec::with_capacity(fields.len());
    for ((wanted, field), child) in wanted_children.iter().zip(&mut fields).zip(data.child_data()) {
        let child = restore_field(wanted, child.clone(), orders)?;
        let retyped = Field::clone(field).with_data_type(child.data_type().clone());
        *field = retyped.with_dict_is_ordered(is_ordered_dictionary(wanted)).into();
        children.push(child);
    }
    let data_type = with_child_fields(data.data_type(), &fields);
    data.into_builder().data_type(data_type).child_data(children).build()
}

impl IndexedDictionary {
    fn new(categories: Categories) -> Result<Self> {
        let values = categories.values();
        let mut fingerprints = Interner::default();
        let mut keys = Vec::with_capacity(values.len());
        let mut fingerprint = Vec::new();
        // The values may hold dictionaries of their own, which the grouper gives back unpacked. So
        // each value is indexed under both fingerprints.
        for write in [fingerprint::write, fingerprint::write_unpacked] {
            for key in 0..values.len() {
                fingerprint.clear();
                write(values, key, &mut fingerprint);
                if fingerprints.intern(&fingerprint)? == keys.len() {
                    keys.push(key);
                }
            }
        }
        Ok(Self { categories, fingerprints, keys })
    }

    fn heap_bytes(&self) -> usize {
        let index = self.fingerprints.heap_bytes() + self.keys.capacity() * size_of::<usize>();
        size_of::<Self>() + self.categories.heap_bytes() + index
    }

    /// The rows of `array` as keys into this dictionary, which must have all of their values.
    fn encode(&self, key_type: &DataType, array: &dyn Array) -> Result<ArrayData, ArrowError> {
        let mut fingerprint = Vec::new();
        let mut key_of = |values: &dyn Array, row: usize| {
            fingerprint.clear();
            fingerprint::write(values, row, &mut fingerprint);
            match self.fingerprints.find(&fingerprint) {
                Some(number) => Ok(Some(self.keys[number])),
                None if values.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => Ok(None),
                None => Err(ArrowError::InvalidArgumentError(
                    "a value is missing from its ordered dictionary".into(),
                )),
            }
        };
        let mut keys = vec![None; array.len()];
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            // Look each entry up once, and not once for each row that uses it.
            let entries = dictionary.values();
            let entry_keys = (0..entries.len()).map(|entry| key_of(entries, entry));
            let entry_keys = entry_keys.collect::<Result<Vec<_>, _>>()?;
            for_each_entry(array, |row, entry| {
                if array.is_valid(row) {
                    keys[row] = entry_keys[entry];
                }
            });
        } else {
            for row in (0..array.len()).filter(|&row| array.is_valid(row)) {
                keys[row] = key_of(array, row)?;
            }
        }

        // The keys are written as little-endian bytes, so that one loop serves every type of key.
        let width = key_type.primitive_width().expect("keys are integers");
        let mut bytes = Vec::with_capacity(keys.len() * width);
        let mut nulls = NullBufferBuilder::new(keys.len());
        for key in keys {
            nulls.append(key.is_some());
            bytes.extend_from_slice(&(key.unwrap_or(0) as u64).to_le_bytes()[..width]);
        }
        let values = self.categories.values();
        let value_type = values.data_type().clone();
        ArrayData::builder(DataType::Dictionary(key_type.clone().into(), value_type.into()))
            .len(array.len())
            .nulls(nulls.finish())
            .add_buffer(Buffer::from_vec(bytes))
            .add_child_data(values.to_data())
            .align_buffers(true)
            .build()
    }
}
