//! Moving compact TPC-H lineitem between two stores, against Arrow IPC with LZ4 between batches.

mod support;

use arrow_array::{ArrayRef, RecordBatch, cast::AsArray};
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use criterion::{Criterion, criterion_group, criterion_main};
use forebay::{GIB, Store, Table};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use std::fs::File;
use std::sync::Arc;

const BATCH_ROWS: usize = 8192;
/// The baseline takes seconds over the whole table, so repeated rounds move one part in this many.
const TIMED_SHARE: usize = 8;

fn through_ipc(batches: &[RecordBatch], stream: &mut Vec<u8>) -> Vec<RecordBatch> {
    stream.clear();
    let lz4 = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME));
    let mut writer =
        StreamWriter::try_new_with_options(&mut *stream, &batches[0].schema(), lz4.unwrap())
            .unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    StreamReader::try_new(&stream[..], None).unwrap().map(Result::unwrap).collect()
}

/// A view from Parquet keeps its whole page, which IPC would write once for every batch.
fn without_unused_text(batch: RecordBatch) -> RecordBatch {
    let trim = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(views)
            if views.total_buffer_bytes_used()
                < views.data_buffers().iter().map(|buffer| buffer.len()).sum() =>
        {
            Arc::new(views.gc())
        }
        _ => column.clone(),
    };
    RecordBatch::try_new(batch.schema(), batch.columns().iter().map(trim).collect()).unwrap()
}

/// A compact table of the batches, and an empty one in another store.
fn tables(stores: &[Store; 2], batches: &[RecordBatch]) -> [Table; 2] {
    let table = |store: &Store| store.unnamed_dataset().table(batches[0].schema()).unwrap();
    let tables = stores.each_ref().map(table);
    tables[0]
        .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
        .unwrap();
    tables
}

fn through_export([source, target]: &[Table; 2], stream: &mut Vec<u8>) {
    stream.clear();
    source.partition(0).unwrap().export(&mut *stream).unwrap();
    target.import(0, &stream[..]).unwrap();
}

fn export_lineitem(criterion: &mut Criterion) {
    let Some(path) = std::env::var_os("FOREBAY_LINEITEM") else {
        return println!("export-lineitem: skipped, since FOREBAY_LINEITEM names no Parquet file");
    };
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let reader = reader.with_batch_size(BATCH_ROWS).build().unwrap();
    let batches: Vec<_> = reader.map(Result::unwrap).map(without_unused_text).collect();
    let stores = [(); 2].map(|()| Store::builder().memory(GIB).build().unwrap());
    let (mut ipc, mut exported) = (Vec::new(), Vec::new());

    let whole = tables(&stores, &batches);
    let baseline = support::rounds_then(|| through_ipc(&batches, &mut ipc), drop)(1);
    let forebay = support::rounds(|| through_export(&whole, &mut exported))(1);
    let [sent, received] = whole.map(|table| table.scan().open().unwrap().map(Result::unwrap));
    assert!(sent.eq(received));
    println!(
        "export-lineitem, whole and once: {} bytes in {forebay:.2?}, against {} in {baseline:.2?}",
        exported.len(),
        ipc.len(),
    );

    // Both sides reuse their stream's memory, and free what they made outside the timing.
    let batches = &batches[..batches.len().div_ceil(TIMED_SHARE)];
    let part = tables(&stores, batches);
    support::compare(
        criterion,
        "export-lineitem",
        support::rounds_then(|| through_ipc(batches, &mut ipc), drop),
        support::rounds_then(
            || through_export(&part, &mut exported),
            |()| assert!(part[1].free_partition(0)),
        ),
    );
}

criterion_group! { name = benches; config = support::settings(); targets = export_lineitem }
criterion_main!(benches);
