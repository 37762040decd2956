//! Jobs on the buffers that take batches and keep the order of their rows: queue, shuffle and join.

use super::{Form, Run};
use crate::arrow::array::RecordBatch;
use crate::buffer::{self, Batch, HashJoin, Hashed, Probe, QueueWriter, Records, Shuffle};
use crate::simulation::shapes::{Rows, draw_scale};
use crate::{Error, Result};
use fastrand::Rng;
use futures_lite::{StreamExt, stream};
use std::collections::{BTreeMap, VecDeque};
use std::{ops::Range, sync::Arc};

/// Either kind of batch, made of a job's rows.
pub trait BatchOfRows: Batch + Unpin + Send + Sync + Clone + 'static {
    fn schema(rows: &Rows) -> Self::Schema;

    fn of(rows: &Rows, numbers: Range<usize>) -> Self;

    /// Checks each row, and gives their numbers.
    fn numbers(&self, rows: &Rows) -> Vec<usize>;
}

impl BatchOfRows for RecordBatch {
    fn schema(rows: &Rows) -> Self::Schema {
        rows.schema()
    }

    fn of(rows: &Rows, numbers: Range<usize>) -> Self {
        rows.slice(numbers)
    }

    fn numbers(&self, rows: &Rows) -> Vec<usize> {
        rows.check(self)
    }
}

impl BatchOfRows for Records {
    fn schema(_: &Rows) {}

    fn of(rows: &Rows, numbers: Range<usize>) -> Self {
        numbers.map(|number| rows.record(number)).collect()
    }

    fn numbers(&self, rows: &Rows) -> Vec<usize> {
        self.iter().map(|record| rows.check_record(record)).collect()
    }
}

/// The hash of each row. There may be one, a few or many, and half the rows may share one.
fn draw_hashes(rows: &Rows, rng: &mut Rng) -> Arc<[u64]> {
    let distinct = draw_scale(rng, 1..4 * rows.len()) as u64;
    let is_skewed = rng.u8(..4) == 0;
    let hash = |_| if is_skewed && rng.bool() { 0 } else { rng.u64(..distinct) };
    (0..rows.len()).map(hash).collect()
}

/// Checks rows and their hashes, and gives their numbers.
fn check_hashed<B: BatchOfRows>(found: &Hashed<B>, rows: &Rows, hashes: &[u64]) -> Vec<usize> {
    let numbers = found.batch.numbers(rows);
    assert!(numbers.iter().map(|&number| &hashes[number]).eq(&found.hashes));
    numbers
}

pub async fn queue<B: BatchOfRows>(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let (writer, reader) = run.admit(|it| buffer::queue::<B>(it, B::schema(rows))).await?;
    let mut writer = run.form_of(writer, QueueWriter::into_async);
    let mut reader = match run.is_async {
        true => reader.into_stream().boxed_local(),
        false => stream::iter(reader).boxed_local(),
    };
    let mut found = Vec::new();
    for numbers in rows.draw_runs(rng) {
        run.pause().await;
        let batch = B::of(rows, numbers.clone());
        match &mut writer {
            Form::Blocking(it) => it.push(&batch)?,
            Form::Async(it) => run.send(it.push(batch)).await?,
        }
        // With no rows to read, this thread would wait for itself.
        while found.len() < numbers.end && run.one_in(3) {
            run.pause().await;
            found.extend(run.next(&mut reader).await.expect("rows are due")?.numbers(rows));
        }
    }
    finish!(run, writer);
    while let Some(batch) = run.next(&mut reader).await {
        found.extend(batch?.numbers(rows));
        run.pause().await;
    }
    assert!(found.into_iter().eq(0..rows.len()), "a queue gave other rows");
    Ok(())
}

pub async fn shuffle<B: BatchOfRows>(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let hashes = draw_hashes(rows, rng);
    let partitions = if rng.u8(..16) == 0 { 1100 } else { draw_scale(rng, 1..100) };
    let shuffle = run.admit(|it| Shuffle::<B>::new(it, B::schema(rows), partitions)).await?;
    let mut shuffle = run.form_of(shuffle, Shuffle::into_async);
    let mut model = vec![VecDeque::new(); partitions];
    // Says whether the partition had rows.
    let pop =
        async |shuffle: &mut Form<Shuffle<B>>, partition: usize, due: &mut VecDeque<usize>| {
            if !due.is_empty() {
                run.pause().await;
            }
            let found = match shuffle {
                Form::Blocking(it) => it.pop(partition)?,
                Form::Async(it) => run.receive(async || it.pop(partition).await).await?,
            };
            assert_eq!(found.is_none(), due.is_empty());
            let numbers = found.map_or(Vec::new(), |found| check_hashed(&found, rows, &hashes));
            assert!(due.drain(..numbers.len()).eq(numbers.iter().copied()), "other rows came");
            Ok::<_, Error>(!numbers.is_empty())
        };
    for numbers in rows.draw_runs(rng) {
        run.pause().await;
        let batch = B::of(rows, numbers.clone());
        match &mut shuffle {
            Form::Blocking(it) => it.push(&batch, &hashes[numbers.clone()])?,
            Form::Async(it) => run.send(it.push(batch, hashes[numbers.clone()].into())).await?,
        }
        numbers.for_each(|number| model[hashes[number] as usize % partitions].push_back(number));
        let partition = rng.usize(..partitions);
        match rng.u8(..6) {
            0 => _ = pop(&mut shuffle, partition, &mut model[partition]).await?,
            1 => answer_revocation!(run, shuffle),
            _ => {}
        }
    }
    let first = rng.usize(..partitions);
    for partition in (first..partitions).chain(0..first) {
        while pop(&mut shuffle, partition, &mut model[partition]).await? {}
    }
    Ok(())
}

/// Stands for a set of build rows: how many they are, and the sum of their numbers.
#[derive(Clone, Copy, Default, PartialEq)]
struct Matches {
    count: usize,
    sum: usize,
}

type JoinTable = BTreeMap<u64, Matches>;

fn add_to_table(table: &mut JoinTable, numbers: impl Iterator<Item = usize>, hashes: &[u64]) {
    for number in numbers {
        let matches = table.entry(hashes[number]).or_default();
        matches.count += 1;
        matches.sum += number;
    }
}

/// Each row's number, and what it has met in one table.
struct ProbedRows {
    rows: Vec<(usize, Matches)>,
    repeated: bool,
}

async fn next_probe<B: BatchOfRows>(
    run: &Run,
    join: &mut Form<HashJoin<B, JoinTable>>,
    hashes: &Arc<[u64]>,
) -> Result<Option<ProbedRows>> {
    let input = (run.job.rows.clone(), hashes.clone());
    let (rows, hashes) = input.clone();
    let build = move |blocks: Vec<Hashed<B>>| {
        let mut table = JoinTable::new();
        let numbers = blocks.iter().flat_map(|block| check_hashed(block, &rows, &hashes));
        add_to_table(&mut table, numbers, &hashes);
        Ok(table)
    };
    let (rows, hashes) = input;
    let look_up = move |probe: Probe<'_, B, JoinTable>| {
        let matches = |number: usize| probe.table.get(&hashes[number]).copied().unwrap_or_default();
        let numbers = check_hashed(&probe.rows, &rows, &hashes).into_iter();
        ProbedRows { rows: numbers.map(|it| (it, matches(it))).collect(), repeated: probe.repeated }
    };
    run.pause().await;
    match join {
        Form::Blocking(it) => Ok(it.next_probe(build)?.map(look_up)),
        Form::Async(it) => {
            run.receive(async || it.next_probe(build.clone(), look_up.clone()).await).await
        }
    }
}

/// Joins the rows with the first few of themselves. Tables may fit, be split or be streamed.
pub async fn join<B: BatchOfRows>(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let hashes = draw_hashes(rows, rng);
    let make = |account: &_| HashJoin::new(account, B::schema(rows), B::schema(rows), 24);
    let mut join = run.form_of(run.admit(make).await?, HashJoin::<B, JoinTable>::into_async);
    for numbers in rows.draw_runs(rng) {
        run.pause().await;
        let batch = B::of(rows, numbers.clone());
        match &mut join {
            Form::Blocking(it) => it.push_build(&batch, &hashes[numbers.clone()])?,
            Form::Async(it) => {
                run.send(it.push_build(batch, hashes[numbers.clone()].into())).await?
            }
        }
        if rng.u8(..6) == 0 {
            answer_revocation!(run, join);
        }
    }

    // Rows of one hash are probed again for each part of their table, so many would take long.
    let probed = rng.usize(..=rows.len().min(200)) / rng.usize(1..4);
    let mut found: Vec<Option<Matches>> = vec![None; probed];
    let mut drain = async |join: &mut Form<HashJoin<B, JoinTable>>| {
        while let Some(ProbedRows { rows, repeated }) = next_probe(run, join, &hashes).await? {
            for (number, more) in rows {
                assert_eq!(repeated, found[number].is_some());
                let matches = found[number].get_or_insert_default();
                matches.count += more.count;
                matches.sum += more.sum;
            }
        }
        Ok::<_, Error>(())
    };
    for numbers in [0..probed / 2, probed / 2..probed] {
        run.pause().await;
        let batch = B::of(rows, numbers.clone());
        match &mut join {
            Form::Blocking(it) => it.push_probe(&batch, &hashes[numbers.clone()])?,
            Form::Async(it) => {
                run.send(it.push_probe(batch, hashes[numbers.clone()].into())).await?
            }
        }
        if rng.bool() {
            drain(&mut join).await?;
        }
    }
    run.pause().await;
    match &mut join {
        Form::Blocking(it) => it.finish()?,
        Form::Async(it) => run.send(it.finish()).await?,
    }
    drain(&mut join).await?;

    let mut model = JoinTable::new();
    add_to_table(&mut model, 0..rows.len(), &hashes);
    let expected = hashes[..probed].iter().map(|hash| Some(model[hash]));
    assert!(expected.eq(found), "a join gave other matches");
    Ok(())
}
