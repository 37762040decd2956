//! Moving compact TPC-H lineitem between two stores, against Arrow IPC with LZ4 between batches.

mod support;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use criterion::{Criterion, criterion_group, criterion_main};
use forebay::{GIB, Store};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use std::fs::File;

const BATCH_ROWS: usize = 8192;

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

fn export_lineitem(criterion: &mut Criterion) {
    let Some(path) = std::env::var_os("FOREBAY_LINEITEM") else {
        return println!(
            "export-lineitem: skipped; set FOREBAY_LINEITEM to lineitem's Parquet file"
        );
    };
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let reader = reader.with_batch_size(BATCH_ROWS).build().unwrap();
    let schema = reader.schema();
    let batches: Vec<_> = reader.map(Result::unwrap).collect();

    let stores = [(); 2].map(|()| Store::builder().memory(GIB).build().unwrap());
    let [source, target] =
        stores.each_ref().map(|store| store.table("lineitem", schema.clone()).unwrap());
    let partition = source
        .get_or_compute(0, |writer| batches.iter().try_for_each(|batch| writer.write(batch)))
        .unwrap();
    let through_export = |stream: &mut Vec<u8>| {
        stream.clear();
        partition.export(&mut *stream).unwrap();
        target.import(0, &stream[..]).unwrap()
    };

    // Both sides reuse their stream's memory, and free what they made outside the timing.
    let (mut ipc, mut exported) = (Vec::new(), Vec::new());
    assert_eq!(through_ipc(&batches, &mut ipc).len(), batches.len());
    through_export(&mut exported);
    let scan = |table: &forebay::Table| table.scan().open().unwrap().map(Result::unwrap);
    assert!(scan(&source).eq(scan(&target)));
    println!(
        "export-lineitem: {} bytes against {} for Arrow IPC with LZ4, or {:.3} of them",
        exported.len(),
        ipc.len(),
        exported.len() as f64 / ipc.len() as f64
    );
    support::compare(
        criterion,
        "export-lineitem",
        support::rounds_then(|| through_ipc(&batches, &mut ipc), drop),
        support::rounds_then(
            || through_export(&mut exported),
            |_| assert!(target.free_partition(0)),
        ),
    );
}

criterion_group! { name = benches; config = support::settings(); targets = export_lineitem }
criterion_main!(benches);
