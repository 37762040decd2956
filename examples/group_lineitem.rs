//! An aggregation with more groups than fit in memory, on a `Grouper`.
//!
//! It groups TPC-H's lineitem by order and part, with a count and a sum of the quantity. When its
//! memory is full the grouper spills each group's partial totals, and merges them at the end. The
//! program prints checksums of the result, which `benches/peers/group.py` compares with DuckDB's.
//!
//! `cargo run --release --example group_lineitem -- lineitem.parquet --memory 64MiB`

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use bytesize::ByteSize;
use clap::Parser;
use forebay::arrow::array::types::{Decimal128Type, Int64Type};
use forebay::arrow::array::{ArrayRef, ArrowPrimitiveType, RecordBatchReader, cast::AsArray};
use forebay::{
    Store,
    buffer::{Grouper, PodState},
};
use parquet::arrow::{ProjectionMask, arrow_reader::ParquetRecordBatchReaderBuilder};
use std::{fs::File, path::PathBuf};

const KEYS: [&str; 2] = ["l_orderkey", "l_partkey"];
const QUANTITY: &str = "l_quantity";
const BATCH_ROWS: usize = 8192;

#[derive(Parser)]
struct Arguments {
    /// lineitem, as Parquet.
    file: PathBuf,
    /// The store's limit.
    #[arg(long, default_value = "64MiB")]
    memory: ByteSize,
    /// The store's threads for the disk. With none, the one thread does everything.
    #[arg(long, default_value_t = 0)]
    disk_threads: usize,
    /// Do not compress partial states.
    #[arg(long)]
    no_compress: bool,
}

/// The state of one group. It is `Pod`, so the grouper can spill it as plain bytes. `Pod` forbids
/// padding, which is why it is packed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Totals {
    count: u64,
    /// In the units of the decimal column.
    quantity: i128,
}

impl Totals {
    fn add(&mut self, later: Self) {
        self.count += later.count;
        self.quantity += later.quantity;
    }
}

/// Returns a column's values as a slice. Fails if it has another type, or any nulls.
fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> Result<&[T::Native]> {
    let typed = column.as_primitive_opt::<T>().filter(|_| column.null_count() == 0);
    Ok(typed.context("the keys must be int64 and the quantity a decimal, without nulls")?.values())
}

fn main() -> Result<()> {
    let Arguments { file, memory, disk_threads, no_compress } = Arguments::parse();
    let store =
        Store::builder().memory(memory.as_u64().try_into()?).threads(disk_threads).build()?;

    let file = File::open(&file).with_context(|| format!("cannot open {}", file.display()))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let columns = ProjectionMask::columns(reader.parquet_schema(), [KEYS[0], KEYS[1], QUANTITY]);
    let batches = reader.with_projection(columns).with_batch_size(BATCH_ROWS).build()?;
    let quantity_column = batches.schema().index_of(QUANTITY)?;

    // The grouper calls this to combine two partial states of one group.
    let merge = |totals: &mut PodState<Totals>, PodState(later)| totals.0.add(later);
    let mut grouper = Grouper::builder(store.account(), merge)
        .compress(!no_compress)
        .batches(batches.schema(), KEYS)?;
    for batch in batches {
        let batch = batch?;
        let quantities = values::<Decimal128Type>(batch.column(quantity_column))?;
        // The closure gets the state of each row's group, which starts as zeros.
        grouper.push(&batch, |PodState(totals), row| {
            totals.add(Totals { count: 1, quantity: quantities[row] });
        })?;
    }

    // Each checksum is weighted by the key, so that a row in the wrong group would change it.
    let mut groups = 0;
    let mut counts = 0;
    let mut quantities = 0;
    for batch in grouper.finish()? {
        let batch = batch?;
        let orders = values::<Int64Type>(&batch.keys[0])?;
        let parts = values::<Int64Type>(&batch.keys[1])?;
        for ((order, part), PodState(totals)) in orders.iter().zip(parts).zip(&batch.states) {
            let weight = i128::from(order ^ part);
            counts += weight * i128::from(totals.count);
            quantities += weight * totals.quantity;
        }
        groups += batch.states.len();
    }

    let stats = store.stats();
    println!("groups {groups}\ncounts {counts}\nquantities {quantities}");
    println!("peak {}\nspilled {}", stats.peak, stats.disk_bytes_written);
    Ok(())
}
