//! Checks that a table's columns hold all of a serde struct, and hold it unchanged.
//!
//! `serde_arrow` is lenient in ways that make a struct read back as another: it ignores a field
//! that has no column, stores `Some(None)` as a null, prints a number into a column of text, and
//! picks a union's member by the variant's index alone. This file refuses those. What does not fit
//! at all is left for `serde_arrow` to refuse.
//!
//! Each struct is walked through its `Serialize` by a [`ColumnCheck`], which descends the column's
//! Arrow type in step with the value, and compares the two at every level.

use crate::arrow::schema::{DataType, Fields};
use crate::wire::{Node, Objection, Observer, Part, walk};
use serde::Serialize;

/// How an enum's variant finds its member of a union.
#[derive(Clone, Copy)]
pub(super) enum VariantMatch {
    /// By the variant's index, as `serde_arrow` chooses the member when it writes a union.
    ByIndex,
    /// By the variant's name, as it is found when it is read back from a column of text.
    ByName,
}

/// Fails, with the reason, if `columns` would lose or change a part of one of `rows`.
pub(super) fn check_rows<T: Serialize>(
    rows: &[T],
    columns: &Fields,
    variants: VariantMatch,
) -> Result<(), Objection> {
    let row_type = DataType::Struct(columns.clone());
    rows.iter().try_for_each(|row| walk(row, ColumnCheck::new(&row_type, variants)))
}

/// Stands for a column that the check has nothing to say about.
const UNCHECKED: &DataType = &DataType::Null;

/// The significant bits of a half-precision float, counted as [`f32::MANTISSA_DIGITS`] counts them.
const F16_MANTISSA_DIGITS: u32 = 11;

/// Compares a value with the column that it goes into.
struct ColumnCheck<'a> {
    data_type: &'a DataType,
    variants: VariantMatch,
    /// Whether the value is what a `Some` holds.
    is_in_some: bool,
    /// If the value is a map: the type that its next value goes into, which the key before it
    /// decides.
    map_value_type: &'a DataType,
}

impl<'a> ColumnCheck<'a> {
    fn new(data_type: &'a DataType, variants: VariantMatch) -> Self {
        Self { data_type, variants, is_in_some: false, map_value_type: UNCHECKED }
    }

    /// The Arrow type that a part of this value goes into. Fails for a field that has no column.
    fn type_of<T: Serialize + ?Sized>(
        &mut self,
        part: Part,
        value: &T,
    ) -> Result<&'a DataType, Objection> {
        use DataType::{FixedSizeList, LargeList, List, Map, Struct};
        Ok(match (self.data_type, part) {
            (_, Part::Content) => self.data_type,
            (_, Part::MapValue) => self.map_value_type,
            (List(item) | LargeList(item) | FixedSizeList(item, _), _) => item.data_type(),
            (Struct(fields), Part::Field { position, name }) => field_type(fields, position, name)?,
            // A struct with a flattened field writes itself as a map.
            (Struct(fields), Part::MapKey) => {
                walk(value, FieldLookup { fields, found: &mut self.map_value_type })?;
                UNCHECKED
            }
            // Arrow keeps a map's entries as structs of a key and a value.
            (Map(entries, _), Part::MapKey) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    self.map_value_type = pair[1].data_type();
                    pair[0].data_type()
                }
                _ => UNCHECKED,
            },
            _ => UNCHECKED,
        })
    }

    /// Fails if an integer of this magnitude would be rounded in a column of floats, or become
    /// text.
    fn check_integer(&self, magnitude: u128) -> Result<(), Objection> {
        let mantissa_bits = match self.data_type {
            DataType::Float16 => F16_MANTISSA_DIGITS,
            DataType::Float32 => f32::MANTISSA_DIGITS,
            DataType::Float64 => f64::MANTISSA_DIGITS,
            _ => return self.check_not_text(),
        };
        // A float's exponent takes care of trailing zeros, so only the bits between the highest and
        // the lowest one must fit in the mantissa.
        let significant_bits =
            u128::BITS.saturating_sub(magnitude.leading_zeros() + magnitude.trailing_zeros());
        if significant_bits > mantissa_bits {
            let column = self.data_type;
            return Err(Objection::new(format_args!("an integer would be rounded to a {column}")));
        }
        Ok(())
    }

    fn check_not_text(&self) -> Result<(), Objection> {
        if self.data_type.is_string() {
            return Err(Objection::new(
                "a number or a boolean would become text; convert it, or change the column's type",
            ));
        }
        Ok(())
    }
}

/// The type of the column for a struct's field, found by its `name`. A tuple's field has none, and
/// is found by its `position`. Fails if there is no such column.
fn field_type<'a>(
    fields: &'a Fields,
    position: usize,
    name: Option<&str>,
) -> Result<&'a DataType, Objection> {
    // Columns are usually in the order of the fields, which spares a search.
    let in_place = fields.get(position).filter(|it| name.is_none_or(|name| it.name() == name));
    let found = in_place.or_else(|| Some(fields.find(name?)?.1));
    found.map(|field| field.data_type()).ok_or_else(|| {
        let name = name.map_or_else(|| position.to_string(), String::from);
        Objection::new(format_args!(
            "the field {name:?} has no column; add one, or mark the field `#[serde(skip)]`"
        ))
    })
}

impl Observer for ColumnCheck<'_> {
    const IS_HUMAN_READABLE: bool = true;

    fn variant(self, index: u32, name: &'static str) -> Result<Self, Objection> {
        let DataType::Union(members, _) = self.data_type else {
            return Ok(Self::new(UNCHECKED, self.variants));
        };
        let mut members = members.iter().map(|(_, member)| member);
        let member = match self.variants {
            VariantMatch::ByIndex => members.nth(index as usize).filter(|it| it.name() == name),
            VariantMatch::ByName => members.find(|it| it.name() == name),
        };
        member.map(|member| Self::new(member.data_type(), self.variants)).ok_or_else(|| {
            Objection::new(format_args!(
                "the variant {name:?} would not read back as itself, as happens when serde skips \
                 or renames it on one side, or skips a variant before it"
            ))
        })
    }

    #[inline]
    fn node(&mut self, node: Node<'_>) -> Result<(), Objection> {
        match node {
            Node::Unit | Node::Option { is_some: false } if self.is_in_some => Err(Objection::new(
                "`Some(None)` or `Some(())` would be stored as a null, and read back as `None`",
            )),
            Node::Signed(value) => self.check_integer(value.unsigned_abs()),
            Node::Unsigned(value) => self.check_integer(value),
            Node::Float(_) | Node::Bool(_) => self.check_not_text(),
            _ => Ok(()),
        }
    }

    #[inline]
    fn part<T: Serialize + ?Sized>(&mut self, part: Part, value: &T) -> Result<(), Objection> {
        let mut inner = Self::new(self.type_of(part, value)?, self.variants);
        inner.is_in_some = matches!(part, Part::Content);
        walk(value, inner).map_err(|objection| match part {
            Part::Field { name: Some(name), .. } => {
                Objection::new(format_args!("in {name:?}, {objection}"))
            }
            _ => objection,
        })
    }

    /// A skipped field is stored as a null, which `serde_arrow` refuses where the column allows
    /// none.
    fn skipped_field(&mut self, _: &'static str) -> Result<(), Objection> {
        Ok(())
    }
}

/// Observes the key of a map that stands for a struct, to find the field that the key names.
struct FieldLookup<'a, 'found> {
    fields: &'a Fields,
    /// Receives that field's type.
    found: &'found mut &'a DataType,
}

impl Observer for FieldLookup<'_, '_> {
    const IS_HUMAN_READABLE: bool = true;

    fn variant(self, _: u32, name: &'static str) -> Result<Self, Objection> {
        *self.found = field_type(self.fields, 0, Some(name))?;
        Ok(self)
    }

    fn node(&mut self, node: Node<'_>) -> Result<(), Objection> {
        *self.found = match node {
            Node::Text(name) => field_type(self.fields, 0, Some(name))?,
            Node::Formatted(name) => field_type(self.fields, 0, Some(&name.to_string()))?,
            _ => return Ok(()),
        };
        Ok(())
    }

    fn part<T: Serialize + ?Sized>(&mut self, _: Part, _: &T) -> Result<(), Objection> {
        Ok(())
    }

    fn skipped_field(&mut self, _: &'static str) -> Result<(), Objection> {
        Ok(())
    }
}
