//! Jobs on the buffers that take batches and keep the order of their rows: the queue and the shuffle.

use super::{Form, Run};
use crate::arrow::array::RecordBatch;
use crate::buffer::{self, Batch, Hashed, QueueWriter, Records, Shuffle};
use crate::simulation::shapes::{Rows, draw_scale};
use crate::{Error, Result};
use fastrand::Rng;
use futures_lite::{StreamExt, stream};
use std::collections::VecDeque;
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
pub fn draw_hashes(rows: &Rows, rng: &mut Rng) -> Arc<[u64]> {
    let distinct = draw_scale(rng, 1..4 * rows.len()) as u64;
    let is_skewed = rng.u8(..4) == 0;
    let hash = |_| if is_skewed && rng.bool() { 0 } else { rng.u64(..distinct) };
    (0..rows.len()).map(hash).collect()
}

/// Checks rows and their hashes, and gives their numbers.
pub fn check_hashed<B: BatchOfRows>(found: &Hashed<B>, rows: &Rows, hashes: &[u64]) -> Vec<usize> {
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
