//! `SELECT * FROM sales AS a JOIN sales AS b USING (customer)`

use crate::driver::Pipeline;
use crate::sales::{CUSTOMER, Sales, numbers};
use crate::tally::Tally;
use anyhow::Result;
use forebay::arrow::array::RecordBatch;
use forebay::buffer::{HashJoin, Hashed};
use forebay::{Account, Batches, Table};
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// A batch of a partition, and a row of that batch.
type Place = (u32, u32);

/// A slot and its control byte, in a table that can be as little as 7/16 full.
const TABLE_ROW_BYTES: usize = ((size_of::<Place>() + 1) * 16).div_ceil(7);

/// The engine's hash table of one partition.
struct Lookup {
    rows: Vec<Hashed<RecordBatch>>,
    places: HashTable<Place>,
}

impl Lookup {
    fn build(rows: Vec<Hashed<RecordBatch>>) -> forebay::Result<Self> {
        let mut places = HashTable::with_capacity(rows.iter().map(|rows| rows.hashes.len()).sum());
        let hash_at = |&(batch, row): &Place| rows[batch as usize].hashes[row as usize];
        for (batch, Hashed { hashes, .. }) in (0..).zip(&rows) {
            for (row, &hash) in (0..).zip(hashes) {
                places.insert_unique(hash, (batch, row), hash_at);
            }
        }
        Ok(Self { rows, places })
    }

    fn find(&self, hash: u64, key: u64) -> impl Iterator<Item = (&RecordBatch, usize)> {
        let places = self.places.iter_hash(hash);
        let rows = places.map(|&(batch, row)| (&self.rows[batch as usize].batch, row as usize));
        rows.filter(move |&(batch, row)| keys(batch)[row] == key)
    }
}

fn keys(batch: &RecordBatch) -> &[u64] {
    numbers(batch.column(CUSTOMER))
}

fn hashes(batch: &RecordBatch) -> Vec<u64> {
    let hasher = foldhash::quality::FixedState::default();
    keys(batch).iter().map(|key| hasher.hash_one(key)).collect()
}

pub struct Join {
    sales: Sales,
    build: Batches,
    /// `None` once it has all been pushed.
    probe: Option<Batches>,
    join: HashJoin<RecordBatch, Lookup>,
    seen: Tally,
}

pub fn start(account: &Account, table: &Table, sales: Sales) -> Result<Box<dyn Pipeline>> {
    let (build, probe) = (table.scan().open()?, table.scan().open()?);
    let (left, right) = (build.schema().clone(), probe.schema().clone());
    let join = HashJoin::new(account, left, right, TABLE_ROW_BYTES)?;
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
                let right = self.sales.check(batch, row)?;
                for (batch, row) in probe.table.find(hash, key) {
                    let left = self.sales.check(batch, row)?;
                    self.seen.mark(2 * right + left / self.sales.customers)?;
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
