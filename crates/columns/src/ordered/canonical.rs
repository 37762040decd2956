//! Rewrites arrays so that floats that are equal in SQL's order have the same bits.
//!
//! Arrow's row format compares floats by their bits, so it would put `0.0` and `-0.0` in two
//! groups. The columns that a grouping or an upsert compares pass through here before they are
//! converted to rows.

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_data::ArrayData;
use arrow_schema::ArrowError;

use super::floats::canonical_bits;

/// The array with every float in it, at any depth, made [canonical](canonical_bits). `None` if they
/// all are already, in which case no values are copied.
///
/// It reads the whole of each child, even the part that a sliced list does not use.
///
/// # Errors
///
/// If Arrow finds the rebuilt array invalid, which it does only if `array` was.
pub fn with_canonical_floats(array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    Ok(canonical_data(&array.to_data())?.map(make_array))
}

/// Does the work of [`with_canonical_floats`] for one array and, recursively, its children.
fn canonical_data(data: &ArrayData) -> Result<Option<ArrayData>, ArrowError> {
    if data.data_type().is_floating() {
        let values = match data.data_type().primitive_width() {
            _ if data.is_empty() => None,
            Some(2) => canonical_values::<u16>(data),
            Some(4) => canonical_values::<u32>(data),
            _ => canonical_values::<u64>(data),
        };
        // The new buffer starts at the array's first row, so a slice's offset is dropped.
        let rebuild = |values| data.clone().into_builder().offset(0).buffers(vec![values]).build();
        return values.map(rebuild).transpose();
    }

    let mut changed_children: Option<Vec<ArrayData>> = None;
    for (index, child) in data.child_data().iter().enumerate() {
        if let Some(canonical) = canonical_data(child)? {
            changed_children.get_or_insert_with(|| data.child_data().to_vec())[index] = canonical;
        }
    }
    let rebuild = |children| data.clone().into_builder().child_data(children).build();
    changed_children.map(rebuild).transpose()
}

/// The values of a float array, read as `Bits` and made canonical. `None` if none would change.
fn canonical_values<Bits>(data: &ArrayData) -> Option<Buffer>
where
    Bits: ArrowNativeType + Into<u64> + TryFrom<u64>,
{
    let values = &data.buffer::<Bits>(0)[..data.len()];
    let canonical = |bits: Bits| canonical_bits(size_of::<Bits>(), bits.into());
    if values.iter().all(|&bits| canonical(bits) == bits.into()) {
        return None;
    }
    // Canonical bits are no wider than the original, so the conversion always succeeds.
    let narrowed = values.iter().map(|&bits| Bits::try_from(canonical(bits)).unwrap_or(bits));
    Some(Buffer::from_vec(narrowed.collect::<Vec<Bits>>()))
}
