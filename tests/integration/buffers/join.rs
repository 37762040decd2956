use super::pressure::{Arena, assert_fails};
use crate::support::{assert_nothing_held, eventually, small};
use fastrand::Rng;
use forebay::buffer::{HashJoin, Hashed, Records};
use forebay::{Account, Error, ErrorKind, KIB, MIB, Result};
use std::collections::HashMap;

/// For each key, the number of its build rows and the sum of their ids.
type Table = HashMap<u64, (u64, u64)>;

/// A join of records that hold a key, an id and padding, beside its twin.
struct Checked {
    join: HashJoin<Records, Table>,
    hash: fn(u64) -> u64,
    twin: Table,
    built: u64,
    /// By probe row: its key, what it has matched, and how often it came as not repeated.
    probes: Vec<(u64, (u64, u64), u8)>,
    tables: usize,
    repeats: usize,
}

fn parse(record: &[u8]) -> [u64; 2] {
    bytemuck::pod_read_unaligned(&record[..16])
}

fn add(sums: &mut (u64, u64), more: (u64, u64)) {
    *sums = (sums.0 + more.0, sums.1 + more.1);
}

impl Checked {
    fn new(account: &Account, hash: fn(u64) -> u64) -> Self {
        let join = HashJoin::new(account, (), (), 64).unwrap();
        Self { join, hash, twin: Table::new(), built: 0, probes: Vec::new(), tables: 0, repeats: 0 }
    }

    fn rows(&self, keys: &[u64], first_id: u64, len: usize) -> (Records, Vec<u64>) {
        let (mut records, mut record) = (Records::default(), vec![0; len]);
        for (&key, id) in keys.iter().zip(first_id..) {
            record[..16].copy_from_slice(bytemuck::bytes_of(&[key, id]));
            records.push(&record);
        }
        (records, keys.iter().map(|&key| (self.hash)(key)).collect())
    }

    fn build(&mut self, keys: impl IntoIterator<Item = u64>, len: usize) -> Result<()> {
        let keys = Vec::from_iter(keys);
        let (records, hashes) = self.rows(&keys, self.built, len);
        self.join.push_build(&records, &hashes)?;
        for key in keys {
            add(self.twin.entry(key).or_default(), (1, self.built));
            self.built += 1;
        }
        Ok(())
    }

    fn probe(&mut self, keys: impl IntoIterator<Item = u64>, len: usize) -> Result<()> {
        let keys = Vec::from_iter(keys);
        let (records, hashes) = self.rows(&keys, self.probes.len() as u64, len);
        self.join.push_probe(&records, &hashes)?;
        self.probes.extend(keys.into_iter().map(|key| (key, (0, 0), 0)));
        Ok(())
    }

    /// Joins one batch of probe rows, and gives their number.
    fn step(&mut self) -> Option<usize> {
        let build = |rows: Vec<Hashed<Records>>| {
            self.tables += 1;
            let mut table = Table::new();
            for [key, id] in rows.iter().flat_map(|rows| rows.batch.iter()).map(parse) {
                add(table.entry(key).or_default(), (1, id));
            }
            Ok(table)
        };
        let probe = self.join.next_probe(build).unwrap()?;
        for ([key, id], &hash) in probe.rows.batch.iter().map(parse).zip(&probe.rows.hashes) {
            assert_eq!(hash, (self.hash)(key));
            let (_, matched, firsts) = &mut self.probes[id as usize];
            add(matched, probe.table.get(&key).copied().unwrap_or_default());
            *firsts += u8::from(!probe.repeated);
        }
        self.repeats += usize::from(probe.repeated);
        Some(probe.rows.hashes.len())
    }

    fn drain(&mut self) -> usize {
        std::iter::from_fn(|| self.step()).sum()
    }

    fn finish_and_compare(&mut self) {
        self.join.finish().unwrap();
        self.drain();
        for &(key, matched, firsts) in &self.probes {
            assert_eq!((matched, firsts), (self.twin.get(&key).copied().unwrap_or_default(), 1));
        }
    }
}

#[test]
fn join_matches_a_hash_map_under_random_budgets() {
    let hashes: [fn(u64) -> u64; 4] =
        [|key| Rng::with_seed(key).u64(..), |key| key, |key| key << 44, |key| key % 3];
    let (mut repeats, mut tables) = (0, 0);
    for seed in 0..12 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (store, mut arena) = Arena::new(rng);
        let mut join = Checked::new(&arena.query, hashes[seed as usize % 4]);
        let (heavy, widest) = ([0.0, 0.2, 0.95][seed as usize % 3], rng.usize(17..1000));
        let keys = |rng: &mut Rng| -> Vec<u64> {
            let rows = 0..rng.usize(..1000);
            rows.map(|_| if rng.f32() < heavy { 7 } else { rng.u64(..20_000) }).collect()
        };
        for _ in 0..rng.usize(..80) {
            arena.stir(rng);
            join.build(keys(rng), rng.usize(16..widest)).unwrap();
        }
        for _ in 0..rng.usize(..20) {
            join.probe(keys(rng), rng.usize(16..widest)).unwrap();
            for _ in 0..rng.usize(..30) {
                arena.stir(rng);
                join.step();
            }
        }
        join.join.finish().unwrap();
        while join.step().is_some() {
            arena.stir(rng);
        }
        join.finish_and_compare();
        (repeats, tables) = (repeats + join.repeats, tables.max(join.tables));
        assert!(arena.query.peak() <= arena.query.limit());
        drop((join, arena));
        assert_nothing_held(&store);
    }
    assert!(repeats > 0 && tables > 100, "nothing was streamed, or nothing split");
}

#[test]
fn build_side_that_fits_is_probed_at_once_and_never_spills() {
    let store = small(0).memory(32 * MIB).build().unwrap();
    let mut join = Checked::new(store.account(), |key| key);
    join.build(0..10_000, 100).unwrap();
    for _ in 0..3 {
        join.probe(5000..15_000, 100).unwrap();
        assert_eq!(join.drain(), 10_000);
    }
    join.finish_and_compare();
    assert_eq!((join.tables, store.stats().disk_bytes), (16, 0));
}

#[test]
fn revoked_partitions_join_their_probe_rows_later() {
    // The tables fit beside the half that the join leaves to others.
    let store = small(0).memory(15 * MIB).build().unwrap();
    let mut join = Checked::new(store.account(), |key| key);
    join.build(0..16_000, 200).unwrap();
    join.probe(0..16_000, 16).unwrap();
    assert_eq!(join.drain(), 16_000);

    join.probe(0..16_000, 16).unwrap();
    assert!(store.account().reserve(10 * MIB).is_err() && join.join.revocations().is_requested());
    join.join.answer_revocation().unwrap();
    let _rival = store.account().reserve(10 * MIB).unwrap();
    assert!((1..16_000).contains(&join.drain()), "only some of the tables should go");
    join.finish_and_compare();
}

#[test]
fn join_finishes_in_its_minimum_after_the_limit_is_lowered() {
    let store = small(1).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let mut join = Checked::new(&query, |key| key);
    join.build((0..40_000).map(|row| row % 2 * row), 400).unwrap();
    join.probe(0..1000, 400).unwrap();
    join.drain();
    query.set_limit(0);
    join.probe((0..4000).map(|row| row % 8 * row), 400).unwrap();
    join.finish_and_compare();
    assert!(join.repeats > 0);
}

#[test]
fn large_rows_take_the_memory_of_the_joins_own_tables() {
    let store = small(0).build().unwrap();
    let mut join = Checked::new(store.account(), |key| key);
    join.build(0..20_000, 200).unwrap();
    join.build([3; 20], 70 * KIB).unwrap();
    join.probe(0..20_000, 16).unwrap();
    join.drain();
    join.probe(0..20, 250 * KIB).unwrap();
    join.finish_and_compare();
}

#[test]
fn failure_repeats_and_frees_everything() {
    let faults = [
        (ErrorKind::DiskFull, KIB, ""),
        (ErrorKind::TooLarge, MIB, "a row that takes"),
        (ErrorKind::Aborted, 16, "cancelled"),
    ];
    for (kind, len, words) in faults {
        let store = small(1).disk_quota(MIB as u64).build().unwrap();
        let query = store.account().child("query").open().unwrap();
        let mut join = Checked::new(&query, |key| key);
        join.build(0..1000, KIB).unwrap();
        if kind == ErrorKind::Aborted {
            query.abort("cancelled");
        }
        assert_fails((0..10_000).try_for_each(|key| join.probe([key], len)), kind, words);
        eventually("the rows are freed", || store.stats().chunks == 0);
        assert_fails(join.join.finish(), kind, words);
        assert_nothing_held(&store);
    }
}

#[test]
fn sides_come_in_order_and_the_callers_error_is_kept() {
    let store = small(0).build().unwrap();
    let mut join = Checked::new(store.account(), |key| key);
    join.probe([1], 16).unwrap();
    assert_fails(join.build([1], 16), ErrorKind::InvalidInput, "build side");
    join.join.finish().unwrap();
    assert_fails(join.probe([1], 16), ErrorKind::InvalidInput, "probe side");
    let failed = join.join.next_probe(|_| Err(Error::external("no table")));
    assert_fails(failed, ErrorKind::External, "no table");
    assert_fails(join.join.finish(), ErrorKind::External, "no table");
    assert_nothing_held(&store);
}
