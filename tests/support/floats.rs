//! Columns with every kind of zero and NaN, and SQL's order written out plainly.

use arrow_array::types::{ArrowPrimitiveType, Float16Type, Float32Type, Float64Type, Int32Type};
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use std::cmp::Ordering;
use std::sync::Arc;

pub const TYPES: [DataType; 3] = [DataType::Float16, DataType::Float32, DataType::Float64];

pub const NAN: f64 = f64::from_bits(0x7ff8 << 48);
/// A NaN whose payload survives in every width.
pub const OTHER_NAN: f64 = f64::from_bits(0x7ffc << 48);

/// Values that every width holds exactly.
pub const SPECIAL: [f64; 12] = [
    -NAN,
    -OTHER_NAN,
    f64::NEG_INFINITY,
    -1.5,
    -0.25,
    -0.,
    0.,
    0.25,
    7.,
    f64::INFINITY,
    NAN,
    OTHER_NAN,
];

pub fn sql_cmp(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// The values as floats of the given type.
pub fn floats(data_type: &DataType, values: &[Option<f64>]) -> ArrayRef {
    type Half = <Float16Type as ArrowPrimitiveType>::Native;
    let doubles = Float64Array::from(values.to_vec());
    match data_type {
        DataType::Float16 => Arc::new(doubles.unary::<_, Float16Type>(Half::from_f64)),
        DataType::Float32 => Arc::new(doubles.unary::<_, Float32Type>(|value| value as f32)),
        _ => Arc::new(doubles.unary::<_, Float64Type>(|value| value)),
    }
}

/// The column as it is, in a dictionary, and in runs.
pub fn encoded_forms(column: &ArrayRef) -> Vec<ArrayRef> {
    let rows = column.len() as i32;
    let keys = Int32Array::from_iter_values(0..rows);
    let ends = Int32Array::from_iter_values(1..=rows);
    vec![
        column.clone(),
        Arc::new(DictionaryArray::new(keys, column.clone())),
        Arc::new(RunArray::<Int32Type>::try_new(&ends, column).unwrap()),
    ]
}

/// The [`encoded_forms`], and also each value alone in a list, and that list in a struct.
pub fn nested_forms(column: &ArrayRef) -> Vec<ArrayRef> {
    let item = Arc::new(Field::new("item", column.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(vec![1; column.len()]);
    let list: ArrayRef = Arc::new(ListArray::new(item, offsets, column.clone(), None));
    let holder = StructArray::try_from(vec![("list", list.clone())]).unwrap();
    [encoded_forms(column), vec![list, Arc::new(holder)]].concat()
}
