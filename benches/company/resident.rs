//! The resident size of joins and queues, when eight threads take turns at them.

use crate::shuffle::{BATCH_BYTES, BATCH_ROWS, batch};
use crate::sort_and_group::{BUDGET, take_turns};
use arrow_array::RecordBatch;
use forebay::Account;
use forebay::buffer::{Batch, HashJoin, Hashed, Records, queue};
use std::collections::HashMap;

/// The build rows of one partition, and the block and row of each hash.
type JoinTable<B> = (Vec<Hashed<B>>, HashMap<u64, (u32, u32)>);
const TABLE_ROW_BYTES: usize = 3 * size_of::<(u64, (u32, u32))>();
/// Twice the budget.
const BATCHES: usize = 2 * BUDGET / BATCH_BYTES;

fn table_of<B>(blocks: Vec<Hashed<B>>) -> forebay::Result<JoinTable<B>> {
    let mut places = HashMap::with_capacity(blocks.iter().map(|block| block.hashes.len()).sum());
    for (block, rows) in (0..).zip(&blocks) {
        places.extend((0..).zip(&rows.hashes).map(|(row, &hash)| (hash, (block, row))));
    }
    Ok((blocks, places))
}

/// Joins distinct rows with themselves. Some tables are built while the probe rows come.
fn join<B: Batch>(account: &Account, schema: B::Schema, batch: &B, at_row: &mut dyn FnMut(u64)) {
    let mut join = HashJoin::new(account, schema.clone(), schema, TABLE_ROW_BYTES).unwrap();
    let hashes = |number: usize| {
        Vec::from_iter((number * BATCH_ROWS..(number + 1) * BATCH_ROWS).map(|row| row as u64))
    };
    for number in 0..BATCHES {
        join.push_build(batch, &hashes(number)).unwrap();
        hashes(number).into_iter().for_each(&mut *at_row);
    }
    let mut matches = 0;
    let mut probe_ready_rows = |join: &mut HashJoin<B, JoinTable<B>>| {
        while let Some(probe) = join.next_probe(table_of).unwrap() {
            for hash in &probe.rows.hashes {
                matches += usize::from(probe.table.1.contains_key(hash));
                at_row(*hash);
            }
        }
    };
    for number in 0..BATCHES {
        join.push_probe(batch, &hashes(number)).unwrap();
        probe_ready_rows(&mut join);
    }
    join.finish().unwrap();
    probe_ready_rows(&mut join);
    assert_eq!(matches, BATCHES * BATCH_ROWS);
}

pub fn threads_take_turns_at_joining_batches() {
    let batch = batch();
    take_turns("a join of batches", |account, at_row| {
        join(account, batch.schema(), &batch, at_row)
    });
}

pub fn threads_take_turns_at_joining_records() {
    let records: Records = (0..BATCH_ROWS).map(|_| [7; BATCH_BYTES / BATCH_ROWS]).collect();
    take_turns("a join of records", |account, at_row| join(account, (), &records, at_row));
}

pub fn threads_take_turns_at_a_queue() {
    let batch = batch();
    take_turns("a queue", |account, at_row| {
        let (mut writer, reader) = queue::<RecordBatch>(account, batch.schema()).unwrap();
        for first in (0..).step_by(BATCH_ROWS).take(BATCHES) {
            writer.push(&batch).unwrap();
            (first..).take(BATCH_ROWS).for_each(&mut *at_row);
        }
        writer.finish().unwrap();
        let rows: usize = reader.map(|batch| batch.unwrap().num_rows()).sum();
        assert_eq!(rows, BATCHES * BATCH_ROWS);
    });
}
