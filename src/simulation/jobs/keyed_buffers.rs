//! Jobs on the buffers that move single rows by their keys: the sorter and the grouper.

use super::{Form, Run};
use crate::buffer::{
    Grouper, GrouperBuilder, RecordGrouper, RecordSorter, Records, SortKey, Sorter,
};
use crate::simulation::shapes::{Rows, Shape, draw_scale, numbers_in};
use crate::{Account, Result};
use fastrand::Rng;
use futures_lite::{StreamExt, stream};
use std::iter::zip;

pub async fn sort_records(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let distinct = draw_scale(rng, 1..2 * rows.len()) as u32;
    let keys = Vec::from_iter((0..rows.len()).map(|_| rng.u32(..distinct).to_be_bytes()));
    let compress = rng.u8(..8) == 0;
    let sorter = run.admit(|it| RecordSorter::builder(it).compress(compress).records()).await?;
    let mut sorter = run.form_of(sorter, RecordSorter::into_async);
    for numbers in rows.draw_runs(rng) {
        run.pause().await;
        let keys = Records::from_iter(&keys[numbers.clone()]);
        let values = Records::from_iter(numbers.map(|number| rows.record(number)));
        match &mut sorter {
            Form::Blocking(it) => {
                zip(keys.iter(), values.iter()).try_for_each(|(key, value)| it.push(key, value))?
            }
            Form::Async(it) => run.send(it.push(keys, values)).await?,
        }
    }
    answer_revocation!(run, sorter);

    let mut expected = Vec::from_iter(0..rows.len());
    expected.sort_by_key(|&number| keys[number]);
    let mut expected = expected.into_iter();
    let mut check = |(key, record): (&[u8], &[u8])| {
        let number = expected.next().expect("too many records");
        assert!(key == keys[number] && rows.check_record(record) == number, "out of order");
    };
    run.pause().await;
    match sorter {
        Form::Blocking(it) => {
            let mut sorted = it.finish()?;
            while let Some(record) = sorted.next_record()? {
                check(record);
                run.pause_sometimes().await;
            }
        }
        Form::Async(it) => {
            let mut sorted = it.finish().await?;
            while let Some((keys, values)) =
                run.receive(async || sorted.next_records().await).await?
            {
                zip(keys.iter(), values.iter()).for_each(&mut check);
                run.pause().await;
            }
        }
    }
    assert!(expected.next().is_none(), "a record was lost");
    Ok(())
}

pub async fn sort_batches(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let limit = (rng.u8(..6) == 0).then(|| rng.usize(1..=rows.len()));
    let make = |account: &Account| {
        let builder = limit.into_iter().fold(Sorter::builder(account), |it, rows| it.limit(rows));
        builder.batches(rows.schema(), [SortKey::descending("c0")])
    };
    let mut sorter = run.form_of(run.admit(make).await?, Sorter::into_async);
    let mut runs = rows.draw_runs(rng);
    rng.shuffle(&mut runs);
    for numbers in runs {
        run.pause().await;
        match &mut sorter {
            Form::Blocking(it) => it.push(&rows.slice(numbers))?,
            Form::Async(it) => run.send(it.push(rows.slice(numbers))).await?,
        }
        if rng.u8(..6) == 0 {
            answer_revocation!(run, sorter);
        }
    }
    run.pause().await;
    let mut found = Vec::new();
    let mut output = match sorter {
        Form::Blocking(it) => stream::iter(it.finish()?).boxed_local(),
        Form::Async(it) => it.finish().await?.boxed_local(),
    };
    while let Some(batch) = run.next(&mut output).await {
        found.extend(rows.check(&batch?));
        run.pause().await;
    }
    let expected = (0..rows.len()).rev().take(limit.unwrap_or(usize::MAX));
    assert!(found.into_iter().eq(expected), "a sort gave other rows");
    Ok(())
}

/// How many updates a group has had, and a hash of them that follows their order.
type Digest = (u32, u64);

fn merge((count, hash): &mut Digest, (later_count, later_hash): Digest) {
    *count += later_count;
    *hash = hash.wrapping_mul(31_u64.wrapping_pow(later_count)).wrapping_add(later_hash);
}

fn update(state: &mut Digest, position: usize) {
    merge(state, (1, position as u64));
}

/// The input of a grouping, and the states that must come out.
struct Groups {
    /// For each position of the input, the number of the row that is its key.
    keys: Vec<usize>,
    /// By that number. Those that have come out, or have no rows, are empty.
    due: Vec<Digest>,
    compress: bool,
}

impl Groups {
    fn draw(rows: &Rows, rng: &mut Rng) -> Self {
        let distinct = rows.len().div_ceil(draw_scale(rng, 1..4));
        let keys = Vec::from_iter((0..rows.len()).map(|_| rng.usize(..distinct)));
        let mut due = vec![Digest::default(); distinct];
        keys.iter().enumerate().for_each(|(position, &key)| update(&mut due[key], position));
        Self { keys, due, compress: rng.u8(..8) == 0 }
    }

    fn builder<'a>(&self, account: &'a Account, rows: &Rows) -> GrouperBuilder<'a, Digest> {
        let builder = RecordGrouper::builder(account, merge).compress(self.compress);
        if !matches!(rows.shape, Shape::HalfBlock | Shape::Huge) {
            return builder;
        }
        let longest = self.keys.iter().map(|&key| rows.payload(key).len()).max().unwrap();
        builder.largest_group(longest + longest / 8 + 100)
    }

    fn check(&mut self, key: usize, state: Digest) {
        assert_eq!(state, std::mem::take(&mut self.due[key]));
    }

    fn check_end(&self) {
        assert!(self.due.iter().all(|&(count, _)| count == 0), "a group was lost");
    }
}

pub async fn group_records(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let mut groups = Groups::draw(rows, rng);
    let grouper = run.admit(|account| groups.builder(account, rows).records()).await?;
    let mut grouper = run.form_of(grouper, RecordGrouper::into_async);
    for positions in rows.draw_runs(rng) {
        run.pause().await;
        let keys =
            Records::from_iter(groups.keys[positions.clone()].iter().map(|&it| rows.record(it)));
        match &mut grouper {
            Form::Blocking(it) => {
                for (key, position) in zip(keys.iter(), positions) {
                    it.push(key, |state| update(state, position))?;
                }
            }
            Form::Async(it) => {
                run.send(it.push(keys, move |state, row| update(state, positions.start + row)))
                    .await?
            }
        }
    }
    answer_revocation!(run, grouper);
    run.pause().await;
    match grouper {
        Form::Blocking(it) => {
            let mut grouped = it.finish()?;
            while let Some((key, state)) = grouped.next_group()? {
                groups.check(rows.check_record(key), state);
                run.pause_sometimes().await;
            }
        }
        Form::Async(it) => {
            let mut grouped = it.finish().await?;
            while let Some((keys, states)) =
                run.receive(async || grouped.next_groups().await).await?
            {
                zip(keys.iter(), states)
                    .for_each(|(key, it)| groups.check(rows.check_record(key), it));
                run.pause().await;
            }
        }
    }
    groups.check_end();
    Ok(())
}

/// Groups by all the columns.
pub async fn group_batches(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let mut groups = Groups::draw(rows, rng);
    let columns = 0..rows.schema().fields().len();
    let make = |account: &_| groups.builder(account, rows).batches(rows.schema(), columns.clone());
    let mut grouper = run.form_of(run.admit(make).await?, Grouper::into_async);
    for positions in rows.draw_runs(rng) {
        run.pause().await;
        let batch = rows.take(&groups.keys[positions.clone()]);
        let update = move |state: &mut _, row| update(state, positions.start + row);
        match &mut grouper {
            Form::Blocking(it) => it.push(&batch, update)?,
            Form::Async(it) => run.send(it.push(batch, update)).await?,
        }
        if rng.u8(..6) == 0 {
            answer_revocation!(run, grouper);
        }
    }
    run.pause().await;
    let mut output = match grouper {
        Form::Blocking(it) => stream::iter(it.finish()?).boxed_local(),
        Form::Async(it) => it.finish().await?.boxed_local(),
    };
    while let Some(batch) = run.next(&mut output).await {
        let batch = batch?;
        let keys = numbers_in(&batch.keys[0]);
        // A dictionary that is not ordered comes back as the type of its values.
        assert!(rows.shape == Shape::Dictionary || batch.keys == rows.take(&keys).columns());
        keys.into_iter().zip(batch.states).for_each(|(key, state)| groups.check(key, state));
        run.pause().await;
    }
    groups.check_end();
    Ok(())
}
