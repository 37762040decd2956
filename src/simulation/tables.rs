//! Steps on a table. Its model is each partition's ids, from which the other columns follow.

use super::checks::Failure;
use super::chunks::poll_or_drop;
use super::disk::planned_panic;
use super::world::Stage;
use crate::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use crate::{Batches, ErrorKind, Layout, Result, Store, Table, col};
use fastrand::Rng;
use futures_lite::StreamExt;
use std::{collections::BTreeMap, sync::Arc};

type Model = BTreeMap<usize, Vec<i64>>;

fn rows(ids: &[i64]) -> RecordBatch {
    let noise = |salt: i64| ids.iter().map(move |id| Rng::with_seed((id ^ salt) as u64).i64(..));
    let names = ids.iter().map(|id| [None, Some("weir"), Some("penstock")][*id as usize % 3]);
    let columns: [(_, ArrayRef, _); 4] = [
        ("id", Arc::new(Int64Array::from(ids.to_vec())), false),
        ("a", Arc::new(Int64Array::from_iter_values(noise(0))), false),
        ("b", Arc::new(Int64Array::from_iter_values(noise(-1))), false),
        ("name", Arc::new(StringArray::from_iter(names)), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// Checks a batch against the front of `due`, and takes that away. Says whether there was one.
fn take(batch: Option<Result<RecordBatch>>, due: &mut Vec<i64>) -> Result<bool> {
    let batch = batch.transpose()?;
    match &batch {
        Some(batch) => assert!(*batch == rows(due.drain(..batch.num_rows()).as_slice())),
        None => assert!(due.is_empty()),
    }
    Ok(batch.is_some())
}

fn read(mut batches: Batches, mut due: Vec<i64>) -> Result<()> {
    while take(batches.next(), &mut due)? {}
    Ok(())
}

pub struct Tables {
    table: Table,
    model: Model,
    next_id: i64,
    /// Each with the ids that it has yet to give.
    scans: Vec<(Batches, Vec<i64>)>,
}

impl Tables {
    pub fn new(store: &Store, rng: &mut Rng) -> Self {
        let table =
            store.unnamed_dataset().layout([Layout::Compact, Layout::Plain][rng.usize(..2)]);
        let table = if rng.bool() { table } else { table.manual_compaction() };
        let (model, next_id, scans) = Default::default();
        Self { table: table.table(rows(&[]).schema()).unwrap(), model, next_id, scans }
    }

    pub fn step(&mut self, stage: &mut Stage) {
        let (mut rng, table, mut all) = (stage.rng.fork(), self.table.clone(), self.all());
        match rng.u8(..16) {
            0 if self.scans.len() < 2 => {
                let scan = stage.call(|| table.scan().batch_size(700).open());
                self.scans.extend(scan.map(|scan| (scan, all)));
            }
            0..=2 if !self.scans.is_empty() => {
                let (mut scan, mut due) = self.scans.remove(0);
                if stage.call(|| take(scan.next(), &mut due)) == Ok(true) && rng.bool() {
                    self.scans.push((scan, due));
                }
            }
            1 | 2 => {
                let least = rng.i64(0..=self.next_id);
                all.retain(|&id| id >= least && id % 3 == 1);
                let filter = col("id").ge(least).and(col("name").eq("weir"));
                _ = stage.call(|| read(table.scan().filter(filter).open()?, all));
            }
            3 => {
                _ = stage.call(|| {
                    let mut stream = table.scan().stream()?;
                    while let Some(batch) =
                        poll_or_drop(&mut rng, async { Ok(stream.next().await) })?
                        && take(batch, &mut all)?
                    {}
                    Ok(())
                })
            }
            4 if !all.is_empty() => {
                let positions = [(); 3].map(|()| rng.u64(..all.len() as u64));
                let mut due = positions.map(|at| all[at as usize]).into();
                _ = stage.call(|| take(Some(table.fetch(&positions)), &mut due));
            }
            5 => {
                rng.choice(self.model.keys()).into_iter().for_each(|&index| self.copy(stage, index))
            }
            6 => _ = stage.call(|| table.compact()),
            _ => self.change(stage, all),
        }
    }

    fn change(&mut self, stage: &mut Stage, all: Vec<i64>) {
        let (mut rng, table, mut next) = (stage.rng.fork(), self.table.clone(), self.model.clone());
        let (index, count) = (rng.usize(..2), [1, 30, 900, 5000][rng.usize(..4)]);
        let new = Vec::from_iter(self.next_id..self.next_id + count);
        self.next_id += count;
        let some = Vec::from_iter(rng.choose_multiple(0..all.len() as u64, 20));
        let chosen = Vec::from_iter(some.iter().map(|&at| all[at as usize]));
        let mut remove = |doomed: &dyn Fn(&i64) -> bool| {
            next.values_mut().for_each(|it| it.retain(|id| !doomed(id)))
        };
        let versions = || Vec::from_iter(table.partitions().iter().map(|it| it.version()));
        let before = versions();

        let outcome = match rng.u8(..9) {
            0 => {
                remove(&|id| chosen.contains(id));
                stage.call(|| table.delete(&some).map(drop))
            }
            1 => {
                let least = rng.i64(0..self.next_id);
                remove(&|id| *id >= least && id % 3 == 0);
                let filter = col("id").ge(least).and(col("name").is_null());
                stage.call(|| table.delete_where(filter).map(drop))
            }
            2 => {
                remove(&|id| chosen.contains(id));
                next.entry(index).or_default().extend(&chosen);
                stage.call(|| table.replace(index, ["id"], &rows(&chosen)).map(drop))
            }
            3 => stage.call(|| {
                let abandoned = table.scan().edit(|batch, edit| {
                    // The shortest cycle, and the only one that a single thread can make.
                    assert_eq!(table.delete(&[0]).unwrap_err().kind(), ErrorKind::InvalidInput);
                    edit.delete(&vec![true; batch.num_rows()].into())?;
                    edit.append(&rows(&new)).map(|()| planned_panic())
                });
                abandoned.map(drop)
            }),
            4 => {
                next.insert(index, new.clone());
                stage.call(|| {
                    let mut writer = table.writer(index)?;
                    writer.write(&rows(&new)).and_then(|()| writer.finish()).map(drop)
                })
            }
            _ => {
                next.entry(index).or_default().extend(&new);
                stage.call(|| table.append(index, &rows(&new)).map(drop))
            }
        };
        // The disk may panic in the compaction that follows a change.
        match (outcome, versions() != before) {
            (Ok(()), _) | (Err(Failure::Panic), true) => self.model = next,
            (Err(failure), has_changed) => assert!(!has_changed, "{failure:?}"),
        }
        assert_eq!(table.summary().live_rows, self.all().len() as u64);
    }

    /// Through a stream, into another table.
    fn copy(&self, stage: &mut Stage, index: usize) {
        let (store, mut stream) = (stage.store.clone(), Vec::new());
        _ = stage.call(|| {
            self.table.partition(index)?.export(&mut stream)?;
            let copy = store.unnamed_dataset().layout(self.table.layout());
            let copy = copy.table(self.table.schema().clone())?;
            read(
                copy.import(0, &stream[..]).and_then(|_| copy.scan().open())?,
                self.model[&index].clone(),
            )
        });
    }

    fn all(&self) -> Vec<i64> {
        self.model.values().flatten().copied().collect()
    }

    pub fn read_all(&self, stage: &mut Stage) {
        _ = stage.call(|| read(self.table.scan().open()?, self.all()));
    }

    pub fn let_go(&mut self) {
        self.scans.clear();
    }

    pub fn open_scans(&self) -> usize {
        self.scans.len()
    }
}
