//! Checks that a batch has the columns that a table or a buffer expects.
//!
//! These checks are needed for soundness, and not only for good messages. Staging and decoding
//! build arrays without Arrow's validation, so they must never copy a buffer as the wrong type (S7
//! in `SAFETY.md`). Arrow's safe API allows two things that would make them: a batch whose schema
//! differs from its arrays, and a union whose children differ from its fields.

use crate::error::{Error, ErrorKind, Result};
use arrow_array::{Array, RecordBatch};
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, SchemaRef};
use std::fmt::Display;

/// Checks that `batch` can be stored under `schema`. `receiver` names the table or buffer in the
/// message.
///
/// Names count as well as types, or two columns of one type could change places unseen. Metadata
/// does not count, and a nullable column may stand for one that is not if it has no nulls.
///
/// # Errors
///
/// [`ErrorKind::TypeMismatch`] if the number of columns differs, or a column has another name or
/// type, has nulls that its field forbids, or fails [`has_sound_unions`].
pub fn check_batch(batch: &RecordBatch, schema: &SchemaRef, receiver: &dyn Display) -> Result<()> {
    // Even a batch with this very schema is checked, since that need not describe its arrays.
    let refuse = |why| {
        let message = format!("the batch does not match the schema of {receiver}: {why}");
        Err(Error::new(ErrorKind::TypeMismatch, message))
    };
    let found = batch.num_columns();
    let wanted = schema.fields().len();
    if found != wanted {
        return refuse(format!("it has {found} columns, not {wanted}"));
    }
    let given = batch.schema_ref().fields().iter().zip(batch.columns());
    for (position, (field, (theirs, array))) in schema.fields().iter().zip(given).enumerate() {
        let name = field.name();
        let found = array.data_type();
        let wanted = field.data_type();
        if theirs.name() != name {
            return refuse(format!("column {position} is named {:?}, not {name:?}", theirs.name()));
        } else if found != wanted && !(theirs.data_type() == wanted && can_read_as(found, wanted)) {
            return refuse(format!("column {name:?} is {found}, not {wanted}"));
        } else if !has_sound_unions(array) {
            return refuse(format!("column {name:?} has a union whose child is unlike its field"));
        } else if !field.is_nullable() && array.null_count() > 0 {
            return refuse(format!("column {name:?} has nulls, but is not nullable"));
        }
    }
    Ok(())
}

/// Whether an array of the type `found` is also a valid one of the type that its batch claims.
///
/// Arrow lets the two differ, through `RecordBatch::with_schema` and `with_match_field_names`.
/// Other names, more metadata and more nullable children are harmless. But it also lets a union
/// claim fewer members than it has, or another order of them, and we would then copy each member's
/// buffers as the wrong type.
pub fn can_read_as(found: &DataType, claimed: &DataType) -> bool {
    use DataType::*;
    let child = |found: &FieldRef, claimed: &FieldRef| {
        let keeps_nulls = claimed.is_nullable() || !found.is_nullable();
        keeps_nulls && can_read_as(found.data_type(), claimed.data_type())
    };
    match (found, claimed) {
        (List(found), List(claimed))
        | (LargeList(found), LargeList(claimed))
        | (ListView(found), ListView(claimed))
        | (LargeListView(found), LargeListView(claimed)) => child(found, claimed),
        (FixedSizeList(found, size), FixedSizeList(claimed, claimed_size)) => {
            size == claimed_size && child(found, claimed)
        }
        (Map(found, is_sorted), Map(claimed, claims_sorted)) => {
            is_sorted == claims_sorted && child(found, claimed)
        }
        (Struct(found), Struct(claimed)) => {
            found.len() == claimed.len()
                && found.iter().zip(claimed).all(|(found, claimed)| child(found, claimed))
        }
        (Union(found, mode), Union(claimed, claimed_mode)) => {
            let mut members = found.iter().zip(claimed.iter());
            mode == claimed_mode
                && found.len() == claimed.len()
                && members.all(|((id, found), (claimed_id, claimed))| {
                    id == claimed_id && child(found, claimed)
                })
        }
        (Dictionary(key, found), Dictionary(claimed_key, claimed)) => {
            key == claimed_key && can_read_as(found, claimed)
        }
        (RunEndEncoded(ends, found), RunEndEncoded(claimed_ends, claimed)) => {
            child(ends, claimed_ends) && child(found, claimed)
        }
        _ => found == claimed,
    }
}

/// Whether the children of every union in `array` have the types of their fields, which
/// `UnionArray::try_new` does not check.
pub fn has_sound_unions(array: &dyn Array) -> bool {
    fn is_sound(data: &ArrayData) -> bool {
        let children = data.child_data();
        let suit_their_fields = match data.data_type() {
            DataType::Union(members, _) => members
                .iter()
                .zip(children)
                .all(|((_, member), child)| can_read_as(child.data_type(), member.data_type())),
            _ => true,
        };
        suit_their_fields && children.iter().all(is_sound)
    }
    // `to_data` allocates, which a column without a union is spared.
    !has_union(array.data_type()) || is_sound(&array.to_data())
}

/// Whether the type is a union, or has one at any depth. Unlike `any_field`, it does not allocate.
fn has_union(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Union(..) => true,
        List(child) | LargeList(child) | ListView(child) | LargeListView(child) => {
            has_union(child.data_type())
        }
        FixedSizeList(child, _) | Map(child, _) | RunEndEncoded(_, child) => {
            has_union(child.data_type())
        }
        Struct(fields) => fields.iter().any(|field| has_union(field.data_type())),
        Dictionary(_, values) => has_union(values),
        _ => false,
    }
}
