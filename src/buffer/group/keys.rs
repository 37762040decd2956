//! The key columns of a grouper of batches, and their conversion to bytes and back.

use super::key_form::KeyForm;
use crate::arrow::array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use crate::arrow::data::ArrayData;
use crate::arrow::row::{RowConverter, Rows, SortField};
use crate::arrow::schema::{ArrowError, DataType, Field, FieldRef, Schema, UnionMode};
use crate::arrow::select::take::take;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, ColumnResolver};
use forebay_columns::{
    DictionaryOrders, FloatOrder, Staging, any_field, can_read_as, has_sound_unions,
    with_canonical_floats,
};
use std::slice;

pub(super) fn invalid(cause: ArrowError) -> Error {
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

/// The key columns, and what converts them.
pub(super) struct Keys {
    /// Each with its place in a batch.
    pub fields: Vec<(usize, FieldRef)>,
    pub converter: RowConverter,
    /// Patched if keys with different bits can be equal.
    pub form: KeyForm,
    /// The ordered dictionaries among the keys, which the converter turns into plain values.
    pub orders: DictionaryOrders,
}

/// The keys of some rows, in Arrow's row format.
pub(super) struct KeyRows {
    /// Equal exactly where the keys are.
    pub identities: Rows,
    /// The keys with the bits that they came with, unless all of those are the same.
    pub originals: Option<Rows>,
}

fn has_floats(field: &Field) -> bool {
    any_field(field, |field| field.data_type().is_floating())
}

impl Keys {
    pub fn new(schema: &Schema, columns: &[Column], float_order: FloatOrder) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a grouper needs a key column"));
        }
        let mut fields = Vec::new();
        let mut types = Vec::new();
        let names = ColumnResolver::new(schema, &"the input");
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
        let converter = RowConverter::new(types).map_err(invalid)?;
        let is_patched =
            float_order == FloatOrder::Sql && fields.iter().any(|(_, field)| has_floats(field));
        let form = if is_patched { KeyForm::Patched } else { KeyForm::Plain };
        let orders = DictionaryOrders::new(fields.iter().map(|(_, field)| field));
        Ok(Self { fields, converter, form, orders })
    }

    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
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

    pub fn convert(&self, batch: &RecordBatch, start: usize, len: usize) -> Result<KeyRows> {
        let columns = self.fields.iter().map(|(index, _)| {
            let column = batch.column(*index).slice(start, len);
            // The converter would encode a whole dictionary for each slice.
            match column.as_any_dictionary_opt() {
                Some(dictionary) => take(dictionary.values(), dictionary.keys(), None),
                None => Ok(column),
            }
        });
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
        let to_rows = |columns| self.converter.convert_columns(columns).map_err(invalid);
        let originals = to_rows(&columns)?;
        if self.form == KeyForm::Patched
            && let Some(canonical) = canonical_columns(&columns)?
        {
            return Ok(KeyRows { identities: to_rows(&canonical)?, originals: Some(originals) });
        }
        Ok(KeyRows { identities: originals, originals: None })
    }
}

/// The columns with canonical floats, or `None` if they have no others.
fn canonical_columns(columns: &[ArrayRef]) -> Result<Option<Vec<ArrayRef>>> {
    let mut changed: Option<Vec<ArrayRef>> = None;
    for (position, column) in columns.iter().enumerate() {
        let field = Field::new("key", column.data_type().clone(), true);
        if !has_floats(&field) {
            continue;
        }
        let mut column = column.clone();
        if !column.data_type().is_floating() {
            // A slice of a nested column still has the children of the whole batch. A copy has
            // only what its rows use.
            let mut staging = Staging::new(&vec![field].into());
            staging.push(slice::from_ref(&column), 0..column.len())?;
            column = staging.take().next().expect("one column was staged")?;
        }
        if let Some(canonical) = with_canonical_floats(&column).map_err(invalid)? {
            changed.get_or_insert_with(|| columns.to_vec())[position] = canonical;
        }
    }
    Ok(changed)
}
