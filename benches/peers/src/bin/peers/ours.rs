//! Forebay's tables, with default settings.

use anyhow::Result;
use arrow_array::RecordBatch;
use forebay::{MIB, Store, Table};
use rivals::q6::Bounds;
use rivals::{Cached, Tool};
use serde_json::{Value, json};
use std::path::Path;

const RESCANS: usize = 4;

pub struct Forebay(pub Store);

struct Written(Table);

fn write(store: &Store, batches: &[RecordBatch]) -> Result<Table> {
    let table = store.unnamed_dataset().table(batches[0].schema())?;
    let mut writer = table.writer(0)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(table)
}

impl Tool for Forebay {
    fn build(&self, batches: &[RecordBatch]) -> Result<Box<dyn Cached>> {
        Ok(Box::new(Written(write(&self.0, batches)?)))
    }
}

impl Cached for Written {
    fn bytes(&self) -> u64 {
        self.0.size().cached_bytes
    }

    fn column_bytes(&self) -> Vec<u64> {
        self.0.columns().iter().map(|column| column.bytes).collect()
    }

    fn scan(&self, batch_rows: usize, each: &mut dyn FnMut(RecordBatch)) -> Result<()> {
        let mut batches = self.0.scan().batch_size(batch_rows).open()?;
        Ok(batches.try_for_each(|batch| batch.map(&mut *each))?)
    }

    fn q6(&self, batch_rows: usize) -> Result<i128> {
        let names = ["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"];
        let batches = self.0.scan().columns(names).batch_size(batch_rows).open()?;
        let bounds = Bounds::default();
        batches.map(|batch| bounds.filtered_revenue(&batch?)).sum()
    }
}

/// Caches a file in a budget of `mib`, and reports what each of several scans reads from disk.
pub fn rescan(file: &Path, mib: usize) -> Result<Value> {
    let store = Store::builder().memory(mib * MIB).build()?;
    let table = write(&store, &rivals::parquet::read(file)?)?;
    let mut read = Vec::new();
    for _ in 0..RESCANS {
        let before = store.stats().disk_bytes_read;
        table.scan().open()?.try_for_each(|batch| batch.map(drop))?;
        read.push(store.stats().disk_bytes_read - before);
    }
    Ok(json!({ "budget_mib": mib, "bytes": table.size().cached_bytes, "disk_bytes_read": read }))
}
