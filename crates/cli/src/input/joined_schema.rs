//! Joins the schemas of a table's files by column name.
//!
//! Columns come in the order in which they first appear. One that a file lacks is nullable, and one
//! whose width differs gets a type that holds both. The same goes for the fields of structs, at any
//! depth. [`conform`](super::conform) then gives each batch the joined schema.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use arrow_schema::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, Fields, Schema,
    SchemaRef, TimeUnit,
};

/// The schema of the files that have been added so far.
#[derive(Default)]
pub struct JoinedSchema<'a> {
    fields: Vec<FieldRef>,
    /// For each column, the latest file that changed its type.
    typed_by: Vec<&'a Path>,
    /// The first file's. It is `None` until that has been added.
    metadata: Option<HashMap<String, String>>,
}

impl<'a> JoinedSchema<'a> {
    /// Adds a file's columns. Fails, naming two files and the column, if its types conflict.
    pub fn add_file(&mut self, schema: &Schema, path: &'a Path) -> Result<()> {
        let is_first = self.metadata.is_none();
        self.metadata.get_or_insert_with(|| schema.metadata().clone());
        let positions = positions_by_name(&self.fields, schema.fields());
        let new_positions = positions_by_name(schema.fields(), &self.fields);
        for (column, position) in positions.into_iter().enumerate() {
            match position {
                Some(position) => self.widen(column, &schema.fields()[position], path)?,
                None => self.fields[column] = nullable(&self.fields[column]),
            }
        }
        for (field, _) in schema.fields().iter().zip(new_positions).filter(|it| it.1.is_none()) {
            self.fields.push(if is_first { field.clone() } else { nullable(field) });
            self.typed_by.push(path);
        }
        Ok(())
    }

    /// Adds a column that the folders above `path` give it. Other files may have it themselves.
    pub fn add_partition_column(&mut self, field: &FieldRef, path: &'a Path) -> Result<()> {
        if let Some(column) = self.fields.iter().position(|it| it.name() == field.name()) {
            return self.widen(column, field, path);
        }
        self.fields.push(field.clone());
        self.typed_by.push(path);
        Ok(())
    }

    fn widen(&mut self, column: usize, theirs: &FieldRef, path: &'a Path) -> Result<()> {
        let ours = &self.fields[column];
        let joined = join_field(ours, theirs).ok_or_else(|| {
            anyhow!(
                "the schemas of {} and {} conflict: column {:?} is {} in the first, and {} in the \
                 second",
                self.typed_by[column].display(),
                path.display(),
                ours.name(),
                ours.data_type(),
                theirs.data_type()
            )
        })?;
        if joined.data_type() != ours.data_type() {
            self.typed_by[column] = path;
            // pandas would cast the column back to the first file's type, which is noted there.
            self.metadata.get_or_insert_default().remove("pandas");
        }
        self.fields[column] = joined;
        Ok(())
    }

    pub fn finish(self) -> SchemaRef {
        Arc::new(Schema::new_with_metadata(self.fields, self.metadata.unwrap_or_default()))
    }
}

/// Returns where each of `wanted` is among `fields`. Arrow allows a name twice, and then the second
/// goes with the second.
pub fn positions_by_name(wanted: &[FieldRef], fields: &[FieldRef]) -> Vec<Option<usize>> {
    if wanted.iter().map(|it| it.name()).eq(fields.iter().map(|it| it.name())) {
        return (0..fields.len()).map(Some).collect();
    }
    let mut positions: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, field) in fields.iter().enumerate().rev() {
        positions.entry(field.name()).or_default().push(position);
    }
    wanted.iter().map(|field| positions.get_mut(field.name().as_str())?.pop()).collect()
}

fn nullable(field: &FieldRef) -> FieldRef {
    if field.is_nullable() { field.clone() } else { Field::clone(field).with_nullable(true).into() }
}

/// Returns a field that holds the values of both, with the name and metadata of the first.
fn join_field(first: &FieldRef, second: &FieldRef) -> Option<FieldRef> {
    if first == second {
        return Some(first.clone());
    }
    let has_nulls = |field: &FieldRef| field.is_nullable() || field.data_type().is_null();
    let field = Field::clone(first).with_nullable(has_nulls(first) || has_nulls(second));
    Some(field.with_data_type(join_type(first.data_type(), second.data_type())?).into())
}

fn join_type(first: &DataType, second: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (first, second) {
        _ if first == second => first.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(keys, values), Dictionary(other_keys, other_values)) => Dictionary(
            join_type(keys, other_keys).filter(DataType::is_integer).unwrap_or(Int64).into(),
            join_type(values, other_values)?.into(),
        ),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            join_type(values, other)?
        }
        _ if first.is_numeric() && second.is_numeric() => join_numbers(first, second)?,

        (LargeUtf8, Utf8 | Utf8View) | (Utf8 | Utf8View, LargeUtf8) => LargeUtf8,
        (Utf8, Utf8View) | (Utf8View, Utf8) => Utf8View,
        (
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_),
        ) => LargeBinary,

        (Date32 | Date64, Date32 | Date64) => Date64,
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => match *a.max(b) {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => Time32(unit),
            unit => Time64(unit),
        },
        // Two zones show the same instants. A time with no zone is not an instant.
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }

        (List(a), List(b)) => List(join_field(a, b)?),
        (FixedSizeList(a, size), FixedSizeList(b, other)) if size == other => {
            FixedSizeList(join_field(a, b)?, *size)
        }
        (
            List(a) | LargeList(a) | FixedSizeList(a, _),
            List(b) | LargeList(b) | FixedSizeList(b, _),
        ) => LargeList(join_field(a, b)?),
        (Struct(a), Struct(b)) => Struct(join_struct_fields(a, b)?),
        (Map(a, is_sorted), Map(b, is_other_sorted)) => {
            // Writers give a map's key and value different names, so these go by position.
            let (Struct(ours), Struct(theirs)) = (a.data_type(), b.data_type()) else {
                return None;
            };
            let pair = ours.iter().zip(theirs).map(|(a, b)| join_field(a, b));
            let entries = Field::clone(a).with_data_type(Struct(pair.collect::<Option<_>>()?));
            Map(entries.into(), *is_sorted && *is_other_sorted)
        }
        _ => return None,
    })
}

fn join_struct_fields(first: &Fields, second: &Fields) -> Option<Fields> {
    let ours = first.iter().zip(positions_by_name(first, second)).map(|(field, position)| {
        position.map_or(Some(nullable(field)), |position| join_field(field, &second[position]))
    });
    let new = second.iter().zip(positions_by_name(second, first)).filter(|it| it.1.is_none());
    ours.chain(new.map(|(field, _)| Some(nullable(field)))).collect()
}

fn join_numbers(first: &DataType, second: &DataType) -> Option<DataType> {
    use DataType::*;
    let wider = if first.primitive_width() > second.primitive_width() { first } else { second };
    let are_both = |kind: fn(&DataType) -> bool| kind(first) && kind(second);
    if are_both(DataType::is_floating)
        || are_both(DataType::is_signed_integer)
        || are_both(DataType::is_unsigned_integer)
    {
        return Some(wider.clone());
    }
    // Not every integer or decimal is a float, so each value is checked as it is converted.
    if first.is_floating() || second.is_floating() {
        return Some(Float64);
    }
    if are_both(|it| it.is_integer() && *it != UInt64) {
        return Some(Int64);
    }
    let ((whole, scale), (other_whole, other_scale)) = (digits(first)?, digits(second)?);
    let scale = scale.max(other_scale);
    match u8::try_from(whole.max(other_whole) + i16::from(scale)).ok()? {
        precision @ ..=DECIMAL128_MAX_PRECISION => Some(Decimal128(precision, scale)),
        precision @ ..=DECIMAL256_MAX_PRECISION => Some(Decimal256(precision, scale)),
        _ => None,
    }
}

/// Returns the most digits that an integer or decimal type has before its point, and after it.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    Some(match *data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(precision) - i16::from(scale), scale),
        _ => return None,
    })
}
