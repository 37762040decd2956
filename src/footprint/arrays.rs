//! [`Footprint`] for Arrow's buffers, arrays, batches and schemas.
//!
//! Nearly all of an array's memory is in its buffers, which slices and other arrays may share. Each
//! buffer is therefore counted as a range of addresses, so that it counts once, and as off-heap if
//! it points into a chunk. Arrow's own bookkeeping around the buffers is only approximated.

use super::meter::{Footprint, Meter};
use super::wrappers::impl_footprint;
use crate::arrow::array::cast::AsArray;
use crate::arrow::array::types::{
    ArrowDictionaryKeyType, ByteArrayType, ByteViewType, RunEndIndexType,
};
use crate::arrow::array::{self, Array, ArrowPrimitiveType, OffsetSizeTrait, RecordBatch};
use crate::arrow::buffer::{
    ArrowNativeType, BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer, ScalarBuffer,
};
use crate::arrow::data::ArrayData;
use crate::arrow::schema::{DataType, Field, FieldRef, Fields, Schema};

/// The size of the private allocation that a buffer's slices share. Its seven words are two
/// reference counts, a pointer, a length, and three that say how to free the bytes.
const BUFFER_HEADER_BYTES: usize = 7 * size_of::<usize>();

impl_footprint! {
    {} Buffer: |buffer, meter| add_buffer(meter, buffer);
    {} MutableBuffer: |buffer, meter| meter.add_heap(buffer.capacity());
    {} BooleanBuffer: |bits, meter| meter.add(bits.inner());
    {} NullBuffer: |nulls, meter| meter.add(nulls.inner());
    {T: ArrowNativeType} ScalarBuffer<T>: |values, meter| meter.add(values.inner());
    {T: ArrowNativeType} OffsetBuffer<T>: |offsets, meter| meter.add(offsets.inner());
    {} ArrayData: |data, meter| {
        meter.add(data.data_type());
        meter.add_heap(size_of_val(data.buffers()) + size_of_val(data.child_data()));
        meter.add_each(data.nulls());
        meter.add_each(data.buffers());
        meter.add_each(data.child_data());
    };
    {} dyn Array + '_: |array, meter| add_array(meter, array);
    {} RecordBatch: |batch, meter| {
        meter.add(batch.schema_ref());
        meter.add_heap(size_of_val(batch.columns()));
        meter.add_each(batch.columns());
    };
    {} Schema: |schema, meter| {
        meter.add(schema.fields());
        meter.add(schema.metadata());
    };
    {} Fields: |fields, meter| meter.add_ref_counted::<[FieldRef]>(fields);
    {} Field: |field, meter| {
        meter.add(field.name());
        meter.add(field.data_type());
        meter.add(field.metadata());
    };
    {} DataType: |data_type, meter| match data_type {
        DataType::List(field)
        | DataType::LargeList(field)
        | DataType::ListView(field)
        | DataType::LargeListView(field)
        | DataType::FixedSizeList(field, _)
        | DataType::Map(field, _) => meter.add(field),
        DataType::Struct(fields) => meter.add(fields),
        DataType::Union(fields, _) => meter.add_each(fields.iter().map(|(_, field)| field)),
        DataType::RunEndEncoded(ends, values) => meter.add_each([ends, values]),
        DataType::Dictionary(keys, values) => meter.add_each([keys, values]),
        DataType::Timestamp(_, zone) => meter.add(zone),
        _ => {}
    };
}

/// Implements [`Footprint`] for each of these array types, through [`add_array`].
macro_rules! arrays {
    ($($generics:tt $type:ty,)*) => {
        impl_footprint!($($generics $type: |array, meter| add_array(meter, array);)*);
    };
}

arrays! {
    {} array::BooleanArray,
    {} array::FixedSizeBinaryArray,
    {} array::FixedSizeListArray,
    {} array::MapArray,
    {} array::NullArray,
    {} array::StructArray,
    {} array::UnionArray,
    {T: ArrowPrimitiveType} array::PrimitiveArray<T>,
    {T: ByteArrayType} array::GenericByteArray<T>,
    {T: ByteViewType} array::GenericByteViewArray<T>,
    {T: OffsetSizeTrait} array::GenericListArray<T>,
    {T: OffsetSizeTrait} array::GenericListViewArray<T>,
    {T: ArrowDictionaryKeyType} array::DictionaryArray<T>,
    {T: RunEndIndexType} array::RunArray<T>,
}

/// Counts a buffer's whole allocation, since a slice keeps all of it alive, however little it
/// shows. For memory that Arrow did not allocate, `capacity` is the length that the owner declared,
/// and the real allocation may be larger.
fn add_buffer(meter: &mut Meter<'_>, buffer: &Buffer) {
    let start = buffer.data_ptr().as_ptr();
    if meter.first_visit(start) {
        meter.add_heap(BUFFER_HEADER_BYTES);
    }
    // This records the addresses, so that overlaps count once. A measurement for a store takes the
    // store's lock here, briefly, to ask whether they are in a chunk.
    meter.add_view(start, buffer.capacity());
}

/// Counts an array of any type: its data type, its buffers and its children.
fn add_array<'a>(meter: &mut Meter<'a>, array: &'a dyn Array) {
    meter.add(array.data_type());
    // `add_buffers` or a dictionary's keys may meet these nulls again, but a buffer counts once.
    meter.add_each(array.nulls());
    // The children of the common nested types are followed as arrays. Their `Arc`s can then be
    // counted too, and a child that many arrays share, such as a dictionary, is visited only once.
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        meter.add(dictionary.keys());
        meter.add(dictionary.values());
    } else if let Some(structs) = array.as_struct_opt() {
        meter.add_heap(size_of_val(structs.columns()));
        meter.add_each(structs.columns());
    } else if let Some(lists) = array.as_list_opt::<i32>() {
        meter.add(lists.offsets());
        meter.add(lists.values());
    } else if let Some(lists) = array.as_list_opt::<i64>() {
        meter.add(lists.offsets());
        meter.add(lists.values());
    } else if let Some(lists) = array.as_fixed_size_list_opt() {
        meter.add(lists.values());
    } else if let Some(views) = array.as_string_view_opt() {
        meter.add(views.views());
        meter.add_ref_counted::<[Buffer]>(views.data_buffers());
    } else if let Some(views) = array.as_binary_view_opt() {
        meter.add(views.views());
        meter.add_ref_counted::<[Buffer]>(views.data_buffers());
    } else {
        // Flat arrays, and also maps, list views, unions and run arrays. Their children's buffers
        // count, but not the `Arc`s and structs around those.
        add_buffers(meter, &array.to_data());
    }
}

/// Counts only the buffers of `data` and of its children. The `ArrayData` itself is a temporary
/// that was made for the measurement, so it does not count.
fn add_buffers(meter: &mut Meter<'_>, data: &ArrayData) {
    let nulls = data.nulls().map(NullBuffer::buffer);
    data.buffers().iter().chain(nulls).for_each(|buffer| add_buffer(meter, buffer));
    data.child_data().iter().for_each(|child| add_buffers(meter, child));
}
