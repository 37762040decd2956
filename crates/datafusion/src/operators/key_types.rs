//! The kinds of type on which DataFusion's ways of comparing, hashing and sorting can disagree.

use datafusion::arrow::datatypes::DataType;

/// Whether its values are floats, however they are encoded.
pub fn is_float(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_float(values),
        DataType::RunEndEncoded(_, values) => is_float(values.data_type()),
        other => other.is_floating(),
    }
}

/// Whether it is neither nested nor run-end encoded. A dictionary is nested if its values are.
pub fn is_flat(data_type: &DataType) -> bool {
    !data_type.is_nested() && !matches!(data_type, DataType::RunEndEncoded(..))
}
