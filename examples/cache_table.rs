//! Caches a table that is several times its budget, reads it back, and shows where the memory went.
//!
//! 1. Write four partitions, a batch at a time. The store encodes the rows, and spills what does
//!    not fit.
//! 2. Scan the table, and check every row. Spilled parts are loaded as the scan reaches them.
//! 3. Print the size and encodings of each column, and the usage of each account.
//! 4. Free the table, which gives all its memory back.
//!
//! `cargo run --release --example cache_table`

use bytesize::ByteSize;
use forebay::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use forebay::{MIB, Store};
use std::{error::Error, ops::Range, sync::Arc};

const BUDGET: usize = 16 * MIB;
const PARTITIONS: u64 = 4;
const PARTITION_ROWS: u64 = 1 << 20;
const BATCH_ROWS: u64 = 8192;
const CITIES: [&str; 5] = ["Lisbon", "Nairobi", "Osaka", "Quito", "Tallinn"];

/// Makes up the orders with these row numbers. Each value follows from its row number, so any range
/// can be made again to check it. The columns range from easy to compress to impossible.
fn orders(rows: Range<u64>) -> Result<RecordBatch, Box<dyn Error>> {
    // Each row has four seeds, so that its columns are random independently of each other.
    let noise = |row: u64, salt: u64| fastrand::Rng::with_seed(row * 4 + salt).u64(..);
    let id = |row| row as i64;
    let city = |row| CITIES[noise(row, 0) as usize % CITIES.len()];
    let price = |row| (noise(row, 1) % 100_000) as f64 / 100.0;
    let token = |row| noise(row, 2) as i64;
    let columns: [(_, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows.clone().map(id)))),
        ("city", Arc::new(StringArray::from_iter_values(rows.clone().map(city)))),
        ("price", Arc::new(Float64Array::from_iter_values(rows.clone().map(price)))),
        ("token", Arc::new(Int64Array::from_iter_values(rows.map(token)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let store = Store::builder().memory(BUDGET).build()?;
    let table = store.table("orders", orders(0..0)?.schema())?;

    let mut arrow_bytes = 0;
    for partition in 0..PARTITIONS {
        let mut writer = table.writer(partition as usize)?;
        let first_row = partition * PARTITION_ROWS;
        for start in (first_row..first_row + PARTITION_ROWS).step_by(BATCH_ROWS as usize) {
            let batch = orders(start..start + BATCH_ROWS)?;
            for column in batch.columns() {
                arrow_bytes += column.to_data().get_slice_memory_size()? as u64;
            }
            writer.write(&batch)?;
        }
        // Readers see nothing of a partition until it is finished.
        writer.finish()?;
    }

    // A scan gives the rows in order, but its batches need not be those that were written.
    let mut rows = 0;
    for batch in table.scan().open()? {
        let batch = batch?;
        let end = rows + batch.num_rows() as u64;
        assert_eq!(batch, orders(rows..end)?);
        rows = end;
    }
    assert_eq!(rows, PARTITIONS * PARTITION_ROWS);

    let size = table.size();
    println!("All {rows} rows came back as they went in.");
    println!(
        "{} of Arrow data is cached in {}: {} in memory, {} only on disk.\n",
        ByteSize(arrow_bytes),
        ByteSize(size.cached_bytes),
        ByteSize(size.memory_bytes),
        ByteSize(size.disk_only_bytes)
    );
    for column in table.column_sizes() {
        println!(
            "{:<8} {:>10}  {}",
            column.name,
            ByteSize(column.bytes),
            column.encodings.join(", ")
        );
    }
    println!("\n{}", store.account().usage());

    table.free();
    println!("\nAfter the free: {} in use.", ByteSize(store.stats().used as u64));
    Ok(())
}
