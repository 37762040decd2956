//! Taking the mark off a schema's ordered dictionaries.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use std::sync::Arc;

/// The same schema with no dictionary marked as ordered at any depth, or `None` if none is.
pub fn without_dictionary_order(schema: &Schema) -> Option<SchemaRef> {
    let has_order = schema.flattened_fields().iter().any(|it| it.dict_is_ordered() == Some(true));
    has_order.then(|| Arc::new(Schema::new(Fields::from_iter(schema.fields().iter().map(field)))))
}

fn field(marked: &FieldRef) -> FieldRef {
    let unmarked = Field::clone(marked).with_dict_is_ordered(false);
    Arc::new(unmarked.with_data_type(data_type(marked.data_type())))
}

fn data_type(marked: &DataType) -> DataType {
    use DataType::*;
    match marked {
        List(item) => List(field(item)),
        LargeList(item) => LargeList(field(item)),
        ListView(item) => ListView(field(item)),
        LargeListView(item) => LargeListView(field(item)),
        FixedSizeList(item, len) => FixedSizeList(field(item), *len),
        Map(entries, is_sorted) => Map(field(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        Union(fields, mode) => {
            Union(fields.iter().map(|(id, it)| (id, field(it))).collect(), *mode)
        }
        RunEndEncoded(ends, values) => RunEndEncoded(ends.clone(), field(values)),
        Dictionary(keys, values) => Dictionary(keys.clone(), Box::new(data_type(values))),
        flat => flat.clone(),
    }
}
