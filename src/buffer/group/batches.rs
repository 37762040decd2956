//! The grouper for Arrow batches, whose keys it turns into bytes and back.

use super::records::{GroupedRecords, GrouperBuilder, RecordGrouper};
use super::state::GroupState;
use crate::account::Account;
use crate::arrow::array::{ArrayRef, RecordBatch, cast::AsArray};
use crate::arrow::data::ArrayData;
use crate::arrow::row::{RowConverter, Rows, SortField};
use crate::arrow::schema::{ArrowError, DataType, FieldRef, Schema, SchemaRef, UnionMode};
use crate::arrow::select::take::take;
use crate::budget::Revocations;
use crate::column::{can_read_as, has_sound_unions};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, Names};
use std::fmt;

/// Converted keys, or an output batch, stay within two of the largest groups, in vectors that double.
const SPARE_GROUPS: usize = 4;
/// The most rows whose keys are converted at once.
const MOST_ROWS: usize = 1024;
/// What Arrow's converter keeps for each row beside its bytes.
const ROW_OVERHEAD: usize = 3 * size_of::<usize>();

fn invalid(cause: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("group keys cannot be converted: {cause}"))
}

/// Whether Arrow's row format, having taken this type, can give it back. It indexes the children
/// of a dense union by their ids, and does not change a union's type when it unpacks a dictionary.
fn comes_back(sample: &ArrayData, in_union: bool) -> bool {
    let in_union = match sample.data_type() {
        DataType::Union(fields, UnionMode::Dense)
            if fields.iter().any(|(id, _)| id as usize >= fields.len()) =>
        {
            return false;
        }
        DataType::Dictionary(..) if in_union => return false,
        other => in_union || matches!(other, DataType::Union(..)),
    };
    sample.child_data().iter().all(|child| comes_back(child, in_union))
}

/// The key columns, and their conversion to bytes.
struct Keys {
    /// Each with its place in a batch.
    fields: Vec<(usize, FieldRef)>,
    converter: RowConverter,
}

impl Keys {
    fn new(schema: &Schema, columns: &[Column]) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a grouper needs a key column"));
        }
        let mut fields = Vec::new();
        let mut types = Vec::new();
        let names = Names::new(schema, &"the input");
        for column in columns {
            let index = names.key(column, "group")?;
            let (field, name) = (&schema.fields()[index], schema.field(index).name());
            if !comes_back(&ArrayData::new_empty(field.data_type()), false) {
                let message = format!(
                    "cannot group by {name:?}: a union in a key must hold no dictionary, and a \
                     dense one must number its fields from 0 without gaps"
                );
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            fields.push((index, field.clone()));
            types.push(SortField::new(match field.data_type() {
                DataType::Dictionary(_, values) => (**values).clone(),
                other => other.clone(),
            }));
        }
        Ok(Self { fields, converter: RowConverter::new(types).map_err(invalid)? })
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        for (index, key) in &self.fields {
            let found = batch.schema_ref().fields().get(*index);
            if found.map(|found| (found.name(), found.data_type()))
                != Some((key.name(), key.data_type()))
                || !can_read_as(batch.column(*index).data_type(), key.data_type())
                || !has_sound_unions(batch.column(*index))
            {
                let (name, wanted) = (key.name(), key.data_type());
                let message =
                    format!("column {index} of a batch is not the key {name:?}: {wanted}");
                return Err(Error::new(ErrorKind::TypeMismatch, message));
            }
        }
        Ok(())
    }

    fn convert(&self, batch: &RecordBatch, start: usize, len: usize) -> Result<Rows, ArrowError> {
        let columns = self.fields.iter().map(|(index, _)| {
            let column = batch.column(*index).slice(start, len);
            // The converter would encode a whole dictionary for each slice.
            match column.as_any_dictionary_opt() {
                Some(dictionary) => take(dictionary.values(), dictionary.keys(), None),
                None => Ok(column),
            }
        });
        self.converter.convert_columns(&columns.collect::<Result<Vec<_>, _>>()?)
    }
}

/// A [`RecordGrouper`] whose keys are columns of Arrow batches.
///
/// Nulls group together. Floats group by their bits, so `0.0` and `-0.0` are two keys. A dictionary
/// groups by its values, and comes back as their type.
///
/// ```
/// use forebay::arrow::array::{ArrayRef, RecordBatch, StringArray};
/// use forebay::buffer::Grouper;
/// use std::sync::Arc;
///
/// # let store = forebay::Store::builder().build()?;
/// let cities: ArrayRef = Arc::new(StringArray::from(vec![Some("Quito"), None, None]));
/// let batch = RecordBatch::try_from_iter([("city", cities)])?;
/// let mut grouper = Grouper::builder(store.account(), |count: &mut u64, later| *count += later)
///     .batches(batch.schema(), ["city"])?;
/// grouper.push(&batch, |count, _row| *count += 1)?;
/// for groups in grouper.finish()? {
///     let groups = groups?;
///     for (row, count) in groups.states.into_iter().enumerate() {
///         assert_eq!(count, if groups.keys[0].is_null(row) { 2 } else { 1 });
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Grouper<S> {
    grouper: RecordGrouper<S>,
    keys: Keys,
    /// How many rows to convert at once, judging by the previous keys.
    step: usize,
}

impl<S: GroupState> GrouperBuilder<'_, S> {
    /// Sets the minimum memory aside, and makes a grouper for batches of `schema`, by the columns
    /// `keys`.
    ///
    /// Fails if a key is unknown or of a type that Arrow's row format cannot take and give back, or as
    /// [`records`](Self::records) does.
    pub fn batches(
        self,
        schema: SchemaRef,
        keys: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Result<Grouper<S>> {
        let keys = Keys::new(&schema, &Vec::from_iter(keys.into_iter().map(Into::into)))?;
        Ok(Grouper { grouper: self.build_with_spare(SPARE_GROUPS)?, keys, step: 1 })
    }
}

impl<S: GroupState> Grouper<S> {
    /// As [`RecordGrouper::builder`]. End with [`batches`](GrouperBuilder::batches).
    pub fn builder(
        account: &Account,
        merge: impl FnMut(&mut S, S) + Send + 'static,
    ) -> GrouperBuilder<'_, S> {
        RecordGrouper::builder(account, merge)
    }

    /// Calls `update` for each row in turn, with a partial state of its key and its index in `batch`.
    ///
    /// Costs and fails as [`RecordGrouper::push`] does. A batch whose key columns are not the
    /// schema's is refused, and changes nothing. Where keys suddenly become far longer, up to 1,024
    /// of them are copied for a moment without charge.
    pub fn push(
        &mut self,
        batch: &RecordBatch,
        mut update: impl FnMut(&mut S, usize),
    ) -> Result<()> {
        let room = self.grouper.largest_group;
        self.grouper.grouping.get()?;
        self.keys.check(batch)?;
        self.grouper.grouping.with(|grouping| {
            let mut start = 0;
            while start < batch.num_rows() {
                let len = self.step.min(batch.num_rows() - start);
                let keys = self.keys.convert(batch, start, len).map_err(invalid)?;
                self.step = (room * len / keys.size()).clamp(1, MOST_ROWS.min(2 * self.step));
                if keys.size() > 2 * room && len > 1 {
                    continue;
                }
                for (key, row) in keys.iter().zip(start..) {
                    grouping.push(key.data(), |state| update(state, row))?;
                }
                start += len;
            }
            Ok(())
        })
    }

    /// Tells a driver when memory is wanted back. It also serves the batches that come out.
    pub fn revocations(&self) -> Revocations {
        self.grouper.revocations()
    }

    /// Spills if memory is wanted back, as every push does. Fails as a push does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.grouper.answer_revocation()
    }

    /// Ends the input. Costs and fails as [`RecordGrouper::finish`] does.
    pub fn finish(self) -> Result<GroupedBatches<S>> {
        let room = self.grouper.largest_group;
        Ok(GroupedBatches { groups: self.grouper.finish()?, keys: self.keys, room })
    }
}

/// Some groups, which are the caller's and are no longer charged.
#[derive(Debug)]
#[non_exhaustive]
pub struct GroupBatch<S> {
    /// An array for each key column, in the order that they were named.
    pub keys: Vec<ArrayRef>,
    /// The final state of each row of `keys`.
    pub states: Vec<S>,
}

/// The groups of a [`Grouper`], in no particular order. Each step costs and fails as
/// [`GroupedRecords::next_group`] does. The end, or an error, frees everything.
pub struct GroupedBatches<S> {
    groups: GroupedRecords<S>,
    keys: Keys,
    /// The bytes at which a batch is full.
    room: usize,
}

impl<S: GroupState> GroupedBatches<S> {
    /// Spills if memory is wanted back, as every step does. Fails as [`RecordGrouper::push`] does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.groups.answer_revocation()
    }

    /// As [`RecordGrouper::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.groups.revocations()
    }
}

impl<S: GroupState> Iterator for GroupedBatches<S> {
    type Item = Result<GroupBatch<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        let converter = &self.keys.converter;
        let batch = self.groups.grouping.as_mut()?.with(|grouping| {
            let (parser, mut rows) = (converter.parser(), converter.empty_rows(0, 0));
            let (mut states, mut bytes) = (Vec::new(), 0);
            while bytes < self.room
                && let Some(state) = grouping.advance()?
            {
                let key = grouping.key();
                bytes += key.len() + ROW_OVERHEAD + size_of::<S>() + state.heap_bytes();
                rows.push(parser.parse(key));
                states.push(state);
            }
            if states.is_empty() {
                return Ok(None);
            }
            Ok(Some(GroupBatch { keys: converter.convert_rows(&rows).map_err(invalid)?, states }))
        });
        if !matches!(batch, Ok(Some(_))) {
            self.groups.grouping = None;
        }
        batch.transpose()
    }
}

impl<S> fmt::Debug for Grouper<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grouper").field("keys", &self.keys.fields).finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for GroupedBatches<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupedBatches").field("keys", &self.keys.fields).finish_non_exhaustive()
    }
}
