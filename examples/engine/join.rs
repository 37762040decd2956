//! `SELECT * FROM sales AS a JOIN sales AS b USING (customer)`, on a `HashJoin`.
//!
//! The `HashJoin` partitions both sides by hash, and spills the partitions that do not fit. The
//! engine supplies each row's hash, a hash table for one partition of the build side, and the
//! comparison of keys. Output can come while the probe side is still arriving, so each step does
//! the first of these that it can:
//!
//! 1. Push a batch of the build side.
//! 2. Take probe rows whose partition is ready, and look them up in its table.
//! 3. Push a batch of the probe side, or tell the join that there are no more.
//! 4. Check that every pair has come out, and stop.

use crate::driver::Pipeline;
use crate::sales::{CUSTOMER, Sales, u64_values};
use crate::tally::Tally;
use anyhow::Result;
use forebay::arrow::array::RecordBatch;
use forebay::buffer::{HashJoin, Hashed};
use forebay::{Account, Batches, Table};
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// Where a row is in its partition: the index of its batch, and its index in that batch.
type RowPosition = (u32, u32);

/// The most that a [`Lookup`] takes for each row, which the join charges for it. That is a slot and
/// its control byte, in a table that can be as little as 7/16 full.
const TABLE_ROW_BYTES: usize = ((size_of::<RowPosition>() + 1) * 16).div_ceil(7);

/// The engine's hash table over one partition of the build side. The join owns it, so that it can
/// drop it when memory is short.
struct Lookup {
    rows: Vec<Hashed<RecordBatch>>,
    positions: HashTable<RowPosition>,
}

impl Lookup {
    fn build(rows: Vec<Hashed<RecordBatch>>) -> forebay::Result<Self> {
        let mut positions =
            HashTable::with_capacity(rows.iter().map(|rows| rows.hashes.len()).sum());
        let hash_of = |&(batch, row): &RowPosition| rows[batch as usize].hashes[row as usize];
        for (batch, Hashed { hashes, .. }) in (0..).zip(&rows) {
            for (row, &hash) in (0..).zip(hashes) {
                positions.insert_unique(hash, (batch, row), hash_of);
            }
        }
        Ok(Self { rows, positions })
    }

    /// Returns the rows that have `key`. Different keys can share a hash, so it compares them.
    fn find(&self, hash: u64, key: u64) -> impl Iterator<Item = (&RecordBatch, usize)> {
        let positions = self.positions.iter_hash(hash);
        let rows = positions.map(|&(batch, row)| (&self.rows[batch as usize].batch, row as usize));
        rows.filter(move |&(batch, row)| keys(batch)[row] == key)
    }
}

fn keys(batch: &RecordBatch) -> &[u64] {
    u64_values(batch.column(CUSTOMER))
}

fn hashes(batch: &RecordBatch) -> Vec<u64> {
    let hasher = foldhash::quality::FixedState::default();
    keys(batch).iter().map(|key| hasher.hash_one(key)).collect()
}

pub struct Join {
    sales: Sales,
    build: Batches,
    /// The scan of the probe side, or `None` once all of it has been pushed.
    probe: Option<Batches>,
    join: HashJoin<RecordBatch, Lookup>,
    /// The pairs that the output has had. Each sale pairs with both of its customer's sales.
    seen: Tally,
}

pub fn start(account: &Account, table: &Table, sales: Sales) -> Result<Box<dyn Pipeline>> {
    let build = table.scan().open()?;
    let probe = table.scan().open()?;
    let join =
        HashJoin::new(account, build.schema().clone(), probe.schema().clone(), TABLE_ROW_BYTES)?;
    let seen = Tally::new(account, 2 * sales.rows())?;
    Ok(Box::new(Join { sales, build, probe: Some(probe), join, seen }))
}

impl Pipeline for Join {
    fn step(&mut self) -> Result<bool> {
        if let Some(batch) = self.build.next().transpose()? {
            self.join.push_build(&batch, &hashes(&batch))?;
        } else if let Some(probe) = self.join.next_probe(Lookup::build)? {
            let Hashed { batch, hashes, .. } = &probe.rows;
            for (row, (&hash, &key)) in hashes.iter().zip(keys(batch)).enumerate() {
                let probe_id = self.sales.check(batch, row)?;
                for (batch, row) in probe.table.find(hash, key) {
                    let build_id = self.sales.check(batch, row)?;
                    // This is 0 for a customer's first sale, and 1 for the second.
                    let which_sale = build_id / self.sales.customers;
                    self.seen.mark(2 * probe_id + which_sale)?;
                }
            }
        } else if let Some(input) = &mut self.probe {
            if let Some(batch) = input.next().transpose()? {
                self.join.push_probe(&batch, &hashes(&batch))?;
            } else {
                self.probe = None;
                self.join.finish()?;
            }
        } else {
            return self.seen.check_complete().map(|()| false);
        }
        Ok(true)
    }

    fn answer_revocation(&mut self) -> forebay::Result<()> {
        self.join.answer_revocation()
    }
}
