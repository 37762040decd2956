//! One array in the making: its nulls, and values kept as its type requires.

use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, downcast_integer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field};

use super::dictionary::Dictionary;
use super::flat::{Booleans, Fixed, Variable};
use super::lists::{FixedList, List, ListView};
use super::nested::{Runs, Struct, Union};
use super::ordered_dictionary::OrderedDictionary;
use super::pile::{Bits, Size};
use super::spans::{self, Spans};
use super::views::Views;
use crate::conformity::can_read_as;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::is_ordered_dictionary;
use crate::strings::StringLayout;
use crate::unchecked;

/// The buffers and children of one of Arrow's layouts.
///
/// `array` always has the stage's type, and `spans` lie within it.
pub(super) trait Values: Send + Sync {
    fn held(&self) -> Size;

    /// At most what `append` would add to `held`.
    fn cost(&self, array: &dyn Array, spans: &Spans) -> Size;

    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()>;

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder>;
}

pub(super) struct Stage {
    data_type: DataType,
    len: usize,
    /// Empty until an array with nulls arrives.
    valid: Bits,
    values: Box<dyn Values>,
}

impl Stage {
    pub(super) fn new(field: &Field) -> Self {
        macro_rules! ordered_dictionary {
            ($key:ty, $value_type:expr) => {
                Box::new(OrderedDictionary::<$key>::new(field.name(), $value_type))
            };
        }
        let values: Box<dyn Values> = match field.data_type() {
            DataType::Dictionary(key, values) if is_ordered_dictionary(field) => {
                downcast_integer! {
                    key.as_ref() => (ordered_dictionary, values),
                    _ => Box::new(Nothing),
                }
            }
            other => values_for(other),
        };
        Self::with_values(field.data_type(), values)
    }

    /// A stage for a dictionary's values, which have no field that could mark them as ordered.
    pub(super) fn unordered(data_type: &DataType) -> Self {
        Self::with_values(data_type, values_for(data_type))
    }

    fn with_values(data_type: &DataType, values: Box<dyn Values>) -> Self {
        Self { data_type: data_type.clone(), len: 0, valid: Bits::default(), values }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether arrays of this type can be appended. Nested fields may have other names, and
    /// allow fewer nulls.
    pub(super) fn takes(&self, data_type: &DataType) -> bool {
        self.data_type == *data_type || can_read_as(data_type, &self.data_type)
    }

    pub(super) fn held(&self) -> Size {
        // A dictionary's type boxes two more.
        let boxed = if let DataType::Dictionary(..) = self.data_type { 4 } else { 0 };
        let overhead = size_of_val(&*self.values) + boxed * size_of::<DataType>();
        Size::overhead(overhead) + self.valid.held() + self.values.held()
    }

    fn tracks_nulls(&self, array: &dyn Array) -> bool {
        self.valid.len() > 0 || array.null_count() > 0
    }

    pub(super) fn cost(&self, array: &dyn Array, spans: &Spans) -> Size {
        let values = self.values.cost(array, spans);
        if !self.tracks_nulls(array) {
            return values;
        }
        values + self.valid.cost(self.len + spans::count(spans) - self.valid.len())
    }

    pub(super) fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()> {
        self.values.append(array, spans)?;
        let len = self.len + spans::count(spans);
        match array.nulls() {
            _ if !self.tracks_nulls(array) => {}
            None => self.valid.fill_to(len),
            Some(nulls) => {
                self.valid.fill_to(self.len);
                spans
                    .iter()
                    .for_each(|span| self.valid.copy(nulls.inner(), span.start, span.len()));
            }
        }
        self.len = len;
        Ok(())
    }

    pub(super) fn finish(self) -> Result<ArrayData> {
        let nulls = (self.valid.len() > 0).then(|| self.valid.finish().into());
        let parts = ArrayData::builder(self.data_type).len(self.len).nulls(nulls);
        // Piles of bytes promise no alignment, though allocators give it in practice.
        Ok(unchecked::assemble(self.values.finish(parts)?.align_buffers(true)))
    }
}

/// What a list of stages holds, the list included.
pub(super) fn held_by(stages: &[Stage]) -> Size {
    Size::overhead(size_of_val(stages)) + stages.iter().map(Stage::held).sum()
}

fn values_for(data_type: &DataType) -> Box<dyn Values> {
    macro_rules! dictionary {
        ($key:ty, $entries:expr) => {
            Box::new(Dictionary::<$key>::new($entries))
        };
    }
    match data_type {
        DataType::Boolean => Box::new(Booleans::default()),
        DataType::List(item) | DataType::Map(item, _) => Box::new(List::<i32>::new(item)),
        DataType::LargeList(item) => Box::new(List::<i64>::new(item)),
        DataType::ListView(item) => Box::new(ListView::<i32>::new(item)),
        DataType::LargeListView(item) => Box::new(ListView::<i64>::new(item)),
        DataType::FixedSizeList(item, _) => Box::new(FixedList::new(item)),
        DataType::Struct(fields) => Box::new(Struct::new(fields)),
        DataType::Union(fields, mode) => Box::new(Union::new(fields, *mode)),
        DataType::RunEndEncoded(ends, values) => match ends.data_type() {
            DataType::Int16 => Box::new(Runs::<Int16Type>::new(values)),
            DataType::Int32 => Box::new(Runs::<Int32Type>::new(values)),
            DataType::Int64 => Box::new(Runs::<Int64Type>::new(values)),
            _ => Box::new(Nothing),
        },
        DataType::Dictionary(key, entries) => downcast_integer! {
            key.as_ref() => (dictionary, entries),
            _ => Box::new(Nothing),
        },
        flat => match StringLayout::of(flat) {
            Some(StringLayout::Offsets) => Box::new(Variable::<i32>::default()),
            Some(StringLayout::LargeOffsets) => Box::new(Variable::<i64>::default()),
            Some(StringLayout::Views) => Box::new(Views::default()),
            Some(StringLayout::Fixed(width)) => Box::new(Fixed::new(width)),
            None => Box::new(Nothing),
        },
    }
}

/// The values of the null type, and of malformed types, which no array can have.
struct Nothing;

impl Values for Nothing {
    fn held(&self) -> Size {
        Size::NONE
    }

    fn cost(&self, _: &dyn Array, _: &Spans) -> Size {
        Size::NONE
    }

    fn append(&mut self, _: &dyn Array, _: &Spans) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        let data = parts.build().map_err(|cause| {
            Error::new(ErrorKind::InvalidInput, format!("a column's type is malformed: {cause}"))
        })?;
        Ok(data.into_builder())
    }
}
