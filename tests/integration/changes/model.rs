//! Random changes, compactions and scans, beside a list of row numbers.

use crate::support::arrays::{random_array, random_type};
use crate::support::tables::{LAYOUTS, assert_same_rows};
use crate::support::{assert_nothing_held, seeds, small};
use arrow_array::{cast::AsArray, types::Int64Type, *};
use fastrand::Rng;
use forebay::{ErrorKind, KIB, Store, Table, col};
use std::collections::BTreeMap;
use std::sync::Arc;

const ROWS: usize = 9000;

fn key(id: usize) -> Option<i32> {
    (!id.is_multiple_of(401)).then_some(id as i32 % 1009)
}

/// Every row that a run may use. `ballast` does not compress, so that the table spills.
fn source(rng: &mut Rng) -> RecordBatch {
    let any = random_type(&mut rng.fork(), rng.usize(..3));
    let ballast = |_| std::iter::repeat_with(|| rng.u8(..)).take(300).collect::<Vec<_>>();
    let ballast = Arc::new(BinaryArray::from_iter_values(Vec::from_iter((0..ROWS).map(ballast))));
    let columns: [(_, ArrayRef, _); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64)), false),
        ("key", Arc::new(Int32Array::from_iter((0..ROWS).map(key))), true),
        (
            "odd",
            Arc::new(StringArray::from_iter_values((0..ROWS).map(|id| ["n", "y"][id % 2]))),
            false,
        ),
        ("ballast", ballast, false),
        ("any", random_array(rng, &any, ROWS), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

struct Run {
    rng: Rng,
    source: RecordBatch,
    store: Store,
    table: Table,
    /// Each partition's rows of the source.
    model: BTreeMap<usize, Vec<usize>>,
    used: usize,
}

impl Run {
    fn all(&self) -> Vec<usize> {
        self.model.values().flatten().copied().collect()
    }

    fn expected(&self, ids: &[usize]) -> Vec<RecordBatch> {
        ids.chunk_by(|a, b| a + 1 == *b).map(|run| self.source.slice(run[0], run.len())).collect()
    }

    /// Takes some rows that have not been used, and notes them as the end of a partition.
    fn fresh(&mut self, index: usize, most: usize) -> RecordBatch {
        let len = self.rng.usize(..=most).min(ROWS - self.used);
        self.model.entry(index).or_default().extend(self.used..self.used + len);
        self.used += len;
        self.source.slice(self.used - len, len)
    }

    fn remove(&mut self, is_doomed: impl Fn(usize) -> bool) -> u64 {
        let before = self.all().len();
        self.model.values_mut().for_each(|ids| ids.retain(|&id| !is_doomed(id)));
        (before - self.all().len()) as u64
    }

    fn positions(&mut self, len: usize) -> Vec<u64> {
        let count = if len == 0 { 0 } else { self.rng.usize(..12) };
        (0..count).map(|_| self.rng.u64(..len as u64)).collect()
    }

    fn change(&mut self) {
        let (index, all, table) = (self.rng.usize(..3), self.all(), self.table.clone());
        match self.rng.u8(..10) {
            0..=3 => {
                let most = [3, 40, 900][self.rng.usize(..3)];
                table.append(index, &self.fresh(index, most)).unwrap();
            }
            4 => {
                let positions = self.positions(all.len());
                let count = self.remove(|id| positions.iter().any(|&at| all[at as usize] == id));
                assert_eq!(table.delete(&positions).unwrap(), count);
            }
            5 if table.contains(index) => {
                let (old, ids) = (table.partition(index).unwrap(), self.model[&index].clone());
                let positions = self.positions(ids.len());
                let count = self.remove(|id| positions.iter().any(|&at| ids[at as usize] == id));
                assert_eq!(old.delete(&positions).unwrap().rows(), old.rows() - count);
                let refusal = self.store.resolve(&old.ticket()).err().map(|it| it.kind());
                assert_eq!(refusal, (count > 0).then_some(ErrorKind::Stale));
            }
            5 | 6 => {
                let (start, odd_only) = (self.rng.usize(..=self.used), self.rng.bool());
                let range = start..start + self.rng.usize(..400);
                let filter = col("id").ge(range.start as i64).and(col("id").lt(range.end as i64));
                let count = self.remove(|id| range.contains(&id) && (id % 2 == 1 || !odd_only));
                let filter = filter.and(col("odd").eq("y").or(!odd_only));
                assert_eq!(table.delete_where(filter).unwrap(), count);
            }
            7 | 8 => {
                let (first, batch, both) = (self.used, self.fresh(index, 20), self.rng.bool());
                let full_key = |id| (key(id), both.then_some(id % 2));
                let keys = Vec::from_iter((first..self.used).map(full_key));
                let count = self.remove(|id| id < first && keys.contains(&full_key(id)));
                let columns = &["key", "odd"][..1 + usize::from(both)];
                assert_eq!(table.replace(index, columns, &batch).unwrap(), count);
            }
            _ => {
                let tickets = || Vec::from_iter(table.partitions().iter().map(|it| it.ticket()));
                let before = tickets();
                table.compact_below([10_000, u64::MAX][self.rng.usize(..2)]).unwrap();
                assert_eq!(tickets(), before);
            }
        }
    }

    fn check(&mut self) {
        let (all, table) = (self.all(), self.table.clone());
        assert_eq!(table.summary().live_rows, all.len() as u64);
        match self.rng.u8(..12) {
            0 => assert_same_rows(table.scan().open().unwrap(), &self.expected(&all)),
            1 => {
                let (below, limit) = (self.rng.i32(..1009), self.rng.usize(..300));
                let passes = |id: &usize| key(*id).is_some_and(|key| key < below);
                let ids = Vec::from_iter(all.into_iter().filter(passes).take(limit));
                let scan = table.scan().filter(col("key").lt(below)).limit(limit).batch_size(77);
                assert_same_rows(scan.open().unwrap(), &self.expected(&ids));
            }
            2 => {
                let positions = self.positions(all.len());
                let ids = Vec::from_iter(positions.iter().map(|&at| all[at as usize]));
                assert_same_rows([table.fetch(&positions)], &self.expected(&ids));
            }
            3 => {
                let Some((&index, ids)) = self.rng.choice(&self.model) else { return };
                let mut stream = Vec::new();
                table.partition(index).unwrap().export(&mut stream).unwrap();
                let copy = self.store.unnamed_dataset().layout(table.layout());
                let copy = copy.table(table.schema().clone()).unwrap();
                copy.import(0, &stream[..]).unwrap();
                assert_same_rows(copy.scan().open().unwrap(), &self.expected(ids));
            }
            4 => {
                let batches = table.scan().no_columns().open().unwrap();
                assert_eq!(batches.map(|it| it.unwrap().num_rows()).sum::<usize>(), all.len());
            }
            _ => self.check_statistics(&all),
        }
    }

    fn check_statistics(&self, all: &[usize]) {
        let known = self.table.statistics();
        let nulls = all.iter().filter(|&&id| key(id).is_none()).count() as u64;
        assert!(known[1].null_count.is_none_or(|count| count == nulls));
        let ends = [(&known[0].min, all.iter().min(), 1), (&known[0].max, all.iter().max(), -1)];
        for (bound, end, inwards) in ends {
            assert_eq!(bound.is_some(), end.is_some());
            let Some((bound, &end)) = bound.as_ref().zip(end) else { continue };
            let gap = (end as i64 - bound.value.as_primitive::<Int64Type>().value(0)) * inwards;
            assert!(gap == 0 || (gap > 0 && !bound.exact), "{bound:?} for {end}");
        }
    }
}

#[test]
fn a_table_that_spills_follows_a_plain_model() {
    let mut spilled = 0;
    for seed in seeds(16) {
        println!("seed {seed}");
        let (mut rng, store) = (Rng::with_seed(seed), small(seed as usize % 3).build().unwrap());
        let (source, account) = (source(&mut rng), store.account().child("tight"));
        let account = account.limit(1024 * KIB).open().unwrap();
        let table = store.unnamed_dataset().account(&account).layout(LAYOUTS[seed as usize % 2]);
        let table = if seed % 4 < 2 { table } else { table.manual_compaction() };
        let (table, model) = (table.table(source.schema()).unwrap(), BTreeMap::new());
        let mut run = Run { rng, source, store: store.clone(), table, model, used: 0 };
        for _ in 0..10 {
            let (old, expected) = (run.table.scan().open().unwrap(), run.expected(&run.all()));
            for _ in 0..12 {
                run.change();
                run.check();
            }
            assert_same_rows(old, &expected);
        }
        assert_eq!(run.table.summary().old_versions, 0);
        spilled += u64::from(store.stats().disk_bytes_read > 0);
        drop((run, account));
        assert_nothing_held(&store);
    }
    assert!(spilled * 4 >= seeds(16).end * 3, "only {spilled} runs spilled");
}
