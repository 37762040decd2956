//! One array under construction, and the choice of a stage for each of Arrow's layouts.
//!
//! An [`ArrayStage`] keeps what all arrays have: a type, a length and a validity bitmap. The rest
//! depends on the layout, and is behind [`ValueStage`]. A stage for a nested type holds an
//! `ArrayStage` for each child, which makes a column a tree.

use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, downcast_integer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{ArrowError, DataType, Field};

use super::buffers::{StagedSize, StagingBitmap};
use super::dictionary::DictionaryStage;
use super::flat::{BooleanStage, ByteArrayStage, FixedWidthStage};
use super::lists::{FixedListStage, ListStage, ListViewStage};
use super::memory::StagingMemory;
use super::nested::{RunEndStage, StructStage, UnionStage};
use super::ordered_dictionary::OrderedDictionaryStage;
use super::spans::{self, Spans};
use super::views::ViewStage;
use crate::conformity::can_read_as;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::is_ordered_dictionary;
use crate::strings::StringLayout;
use crate::unchecked;

/// The buffers and children of one of Arrow's layouts, without the validity bitmap.
///
/// In every call `array` has the stage's type, and `spans` lie within it.
pub(super) trait ValueStage: Send + Sync {
    /// The size of what has been appended.
    fn held(&self) -> StagedSize;

    /// An upper bound on what `append` would add to `held`, and whether it would overflow.
    fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize;

    /// Copies the rows in `spans`. After an error the stage is inconsistent, and must be dropped.
    fn append(&mut self, array: &dyn Array, spans: &Spans) -> Result<()>;

    /// Adds the buffers and children to `parts`, which already has the type, length and nulls.
    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder>;
}

/// An array that grows by copying rows out of other arrays of its type.
pub(super) struct ArrayStage {
    data_type: DataType,
    len: usize,
    /// The validity bitmap. It stays empty until an array with nulls arrives.
    valid: StagingBitmap,
    values: Box<dyn ValueStage>,
}

impl ArrayStage {
    /// An empty stage for a field. It takes the field because the mark of an ordered dictionary is
    /// there, and not in the type.
    pub(super) fn new(field: &Field, memory: &StagingMemory) -> Self {
        macro_rules! ordered_dictionary {
            ($key:ty, $value_type:expr) => {
                Box::new(OrderedDictionaryStage::<$key>::new(field.name(), $value_type, memory))
            };
        }
        let values: Box<dyn ValueStage> = match field.data_type() {
            DataType::Dictionary(key, values) if is_ordered_dictionary(field) => {
                downcast_integer! {
                    key.as_ref() => (ordered_dictionary, values),
                    _ => Box::new(EmptyStage),
                }
            }
            other => values_for(other, memory),
        };
        Self::with_values(field.data_type(), values, memory)
    }

    /// A stage for a dictionary's values, which have no field that could mark them as ordered.
    pub(super) fn unordered_in(data_type: &DataType, memory: &StagingMemory) -> Self {
        Self::with_values(data_type, values_for(data_type, memory), memory)
    }

    /// The same on the heap, for values that may outlive the staging.
    pub(super) fn unordered(data_type: &DataType) -> Self {
        Self::unordered_in(data_type, StagingMemory::HEAP)
    }

    fn with_values(
        data_type: &DataType,
        values: Box<dyn ValueStage>,
        memory: &StagingMemory,
    ) -> Self {
        Self { data_type: data_type.clone(), len: 0, valid: StagingBitmap::new(memory), values }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether arrays of this type can be appended. Nested fields may have other names, and
    /// allow fewer nulls.
    pub(super) fn accepts(&self, data_type: &DataType) -> bool {
        self.data_type == *data_type || can_read_as(data_type, &self.data_type)
    }

    pub(super) fn held(&self) -> StagedSize {
        // A dictionary's type boxes its key type and its value type, and cloning it allocates both.
        // This allows for two such clones.
        let boxed = if let DataType::Dictionary(..) = self.data_type { 4 } else { 0 };
        let overhead = size_of_val(&*self.values) + boxed * size_of::<DataType>();
        StagedSize::overhead(overhead) + self.valid.held() + self.values.held()
    }

    /// Whether the stage has a validity bitmap once rows of `array` have been appended.
    fn tracks_nulls(&self, array: &dyn Array) -> bool {
        self.valid.len() > 0 || array.null_count() > 0
    }

    pub(super) fn cost(&self, array: &dyn Array, spans: &Spans) -> StagedSize {
        let values = self.values.cost(array, spans);
        if !self.tracks_nulls(array) {
            return values;
        }
        // A bitmap that starts late must also cover the rows that came before.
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

    /// Makes the array, which takes over the stage's buffers.
    pub(super) fn finish(self) -> Result<ArrayData> {
        let nulls = (self.valid.len() > 0).then(|| self.valid.finish().into());
        let parts = ArrayData::builder(self.data_type).len(self.len).nulls(nulls);
        // Fixed-width values are staged as bytes, which promise no alignment. Allocators give it in
        // practice, so aligning seldom copies.
        Ok(unchecked::assemble(self.values.finish(parts)?.align_buffers(true)))
    }

    /// Makes the array of a whole column, whose type came from the caller and may be malformed.
    ///
    /// If the stage has rows, a valid array has had its type. If it has none, Arrow's validation
    /// checks the type, and has no rows to read.
    pub(super) fn finish_column(self) -> Result<ArrayData> {
        let data = self.finish()?;
        if data.is_empty() {
            data.validate_full().map_err(malformed_type)?;
        }
        Ok(data)
    }
}

fn malformed_type(cause: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("a column's type is malformed: {cause}"))
}

/// The size of some stages, including the slice that holds them.
pub(super) fn held_by(stages: &[ArrayStage]) -> StagedSize {
    StagedSize::overhead(size_of_val(stages)) + stages.iter().map(ArrayStage::held).sum()
}

/// The stage for a type's layout. A dictionary is treated as unordered.
fn values_for(data_type: &DataType, memory: &StagingMemory) -> Box<dyn ValueStage> {
    macro_rules! dictionary {
        ($key:ty, $entries:expr) => {
            Box::new(DictionaryStage::<$key>::new($entries, memory))
        };
    }
    match data_type {
        DataType::Boolean => Box::new(BooleanStage::new(memory)),
        DataType::List(item) | DataType::Map(item, _) => {
            Box::new(ListStage::<i32>::new(item, memory))
        }
        DataType::LargeList(item) => Box::new(ListStage::<i64>::new(item, memory)),
        DataType::ListView(item) => Box::new(ListViewStage::<i32>::new(item, memory)),
        DataType::LargeListView(item) => Box::new(ListViewStage::<i64>::new(item, memory)),
        DataType::FixedSizeList(item, _) => Box::new(FixedListStage::new(item, memory)),
        DataType::Struct(fields) => Box::new(StructStage::new(fields, memory)),
        DataType::Union(fields, mode) => Box::new(UnionStage::new(fields, *mode, memory)),
        DataType::RunEndEncoded(ends, values) => match ends.data_type() {
            DataType::Int16 => Box::new(RunEndStage::<Int16Type>::new(values, memory)),
            DataType::Int32 => Box::new(RunEndStage::<Int32Type>::new(values, memory)),
            DataType::Int64 => Box::new(RunEndStage::<Int64Type>::new(values, memory)),
            _ => Box::new(EmptyStage),
        },
        DataType::Dictionary(key, entries) => downcast_integer! {
            key.as_ref() => (dictionary, entries),
            _ => Box::new(EmptyStage),
        },
        flat => match StringLayout::of(flat) {
            Some(StringLayout::Offsets) => Box::new(ByteArrayStage::<i32>::new(memory)),
            Some(StringLayout::LargeOffsets) => Box::new(ByteArrayStage::<i64>::new(memory)),
            Some(StringLayout::Views) => Box::new(ViewStage::new(memory)),
            Some(StringLayout::Fixed(width)) => Box::new(FixedWidthStage::new(width, memory)),
            None => Box::new(EmptyStage),
        },
    }
}

/// The stage for the null type, which has no buffers. It also stands in for malformed types, such
/// as a dictionary with float keys, which no array can have.
struct EmptyStage;

impl ValueStage for EmptyStage {
    fn held(&self) -> StagedSize {
        StagedSize::NONE
    }

    fn cost(&self, _: &dyn Array, _: &Spans) -> StagedSize {
        StagedSize::NONE
    }

    fn append(&mut self, _: &dyn Array, _: &Spans) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, parts: ArrayDataBuilder) -> Result<ArrayDataBuilder> {
        // Validate here, so that a malformed type never reaches the unchecked build.
        Ok(parts.build().map_err(malformed_type)?.into_builder())
    }
}
