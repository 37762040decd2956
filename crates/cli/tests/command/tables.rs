//! Sample tables, and their bytes in each input format.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float64Array, Int64Array, ListArray, RecordBatch,
    StringArray, types::Int32Type,
};
use arrow_ipc::{
    CompressionType,
    writer::{FileWriter, IpcWriteOptions, StreamWriter},
};
use arrow_schema::Schema;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};

/// Columns of the usual kinds, with nulls, and with metadata on the schema and on every field.
pub fn orders(rows: usize) -> RecordBatch {
    let ids = || 0..rows as i32;
    let notes = ids().map(|id| (id % 7 != 0).then(|| format!("note {id} née {}", id % 13)));
    let states = ids().map(|id| ["open", "paid", "sent"][id as usize % 3]);
    let parts = ids().map(|id| (id % 5 != 0).then(|| (0..id % 4).map(Some)));
    let batch = table([
        ("id", Arc::new(Int64Array::from_iter_values(ids().map(i64::from)))),
        ("price", Arc::new(Float64Array::from_iter_values(ids().map(|id| f64::from(id) / 4.0)))),
        (
            "urgent",
            Arc::new(BooleanArray::from_iter(
                ids().map(|id| (id % 11 != 0).then_some(id % 3 == 0)),
            )),
        ),
        ("note", Arc::new(StringArray::from_iter(notes))),
        ("state", Arc::new(DictionaryArray::<Int32Type>::from_iter(states))),
        ("parts", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(parts))),
    ]);

    let metadata = |value: &str| HashMap::from([("about".to_owned(), value.to_owned())]);
    let fields = batch.schema_ref().fields().iter();
    let fields: Vec<_> =
        fields.map(|field| (**field).clone().with_metadata(metadata(field.name()))).collect();
    let schema = Schema::new_with_metadata(fields, metadata("orders"));
    RecordBatch::try_new(Arc::new(schema), batch.columns().to_vec()).unwrap()
}

/// One column of 3 KB strings that do not compress, the same in every run.
pub fn wide_rows(rows: usize) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(3);
    let texts = (0..rows).map(|_| (0..3000).map(|_| random.alphanumeric()).collect::<String>());
    table([("text", Arc::new(StringArray::from_iter_values(texts)))])
}

pub fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .unwrap()
}

pub fn compressed(codec: Option<CompressionType>) -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(codec).unwrap()
}

pub fn stream(batches: &[RecordBatch]) -> Vec<u8> {
    stream_with(batches, IpcWriteOptions::default())
}

pub fn stream_with(batches: &[RecordBatch], options: IpcWriteOptions) -> Vec<u8> {
    let schema = batches[0].schema_ref();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), schema, options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub fn ipc_file(batch: &RecordBatch, options: IpcWriteOptions) -> Vec<u8> {
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn parquet(batch: &RecordBatch, properties: WriterProperties) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}
