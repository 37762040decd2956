//! The job on a hash join: a full outer join of the rows with the first few of themselves.

use super::ordered_buffers::{BatchOfRows, check_hashed, draw_hashes};
use super::{Form, Run};
use crate::buffer::{HashJoin, Hashed, JoinStep};
use crate::{Error, Result};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The position in the table and the number of each build row, by its hash.
type JoinTable = BTreeMap<u64, Vec<(usize, usize)>>;

/// Stands for a set of build rows: how many they are, and the sum of their numbers.
#[derive(Clone, Copy, Default, PartialEq)]
struct Partners {
    count: usize,
    sum: usize,
}

impl Partners {
    fn add(&mut self, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            self.count += 1;
            self.sum += number;
        }
    }
}

/// Only these rows count as matches, so that rows of one hash differ in their flags.
fn passes_filter(number: usize) -> bool {
    number % 5 < 2
}

/// What one step of the join came to.
enum Found {
    /// For each probe row, its number, the rows that it has met, and whether it has matched so far.
    Probed { rows: Vec<(usize, Vec<usize>, bool)>, repeated: bool, is_last: bool },
    /// For each build row, its number and whether it has matched.
    Built(Vec<(usize, bool)>),
}

async fn next_step<B: BatchOfRows>(
    run: &Run,
    join: &mut Form<HashJoin<B, JoinTable>>,
    hashes: &Arc<[u64]>,
) -> Result<Option<Found>> {
    let input = (run.job.rows.clone(), hashes.clone());
    let (rows, hashes) = input.clone();
    let build = move |blocks: Vec<Hashed<B>>| {
        let mut table = JoinTable::new();
        let numbers = blocks.iter().flat_map(|block| check_hashed(block, &rows, &hashes));
        numbers.enumerate().for_each(|row| table.entry(hashes[row.1]).or_default().push(row));
        Ok(table)
    };
    let (rows, hashes) = input;
    let take = move |step: JoinStep<'_, B, JoinTable>| match step {
        JoinStep::BuildRows { rows: built, matches } => {
            let numbers = check_hashed(&built, &rows, &hashes).into_iter().enumerate();
            Found::Built(numbers.map(|(row, number)| (number, matches.is_set(row))).collect())
        }
        JoinStep::Probe(probe) => {
            let look_up = |(row, number): (usize, usize)| {
                let met = probe.table.get(&hashes[number]).map_or(&[][..], Vec::as_slice);
                for &(position, _) in met.iter().filter(|(_, number)| passes_filter(*number)) {
                    probe.build_matches.set(position);
                    probe.probe_matches.set(row);
                }
                (number, met.iter().map(|it| it.1).collect(), probe.probe_matches.is_set(row))
            };
            let numbers = check_hashed(&probe.rows, &rows, &hashes).into_iter().enumerate();
            let rows = numbers.map(look_up).collect();
            Found::Probed { rows, repeated: probe.repeated, is_last: probe.is_last }
        }
    };
    run.pause().await;
    match join {
        Form::Blocking(it) => Ok(it.next_step(build)?.map(take)),
        Form::Async(it) => {
            run.receive(async || it.next_step(build.clone(), take.clone()).await).await
        }
    }
}

/// Its tables may fit, be split or be streamed.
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
    let mut partners: Vec<Option<Partners>> = vec![None; probed];
    let mut probe_matches: Vec<Option<bool>> = vec![None; probed];
    let mut build_matches: Vec<Option<bool>> = vec![None; rows.len()];
    let mut drain = async |join: &mut Form<HashJoin<B, JoinTable>>| {
        while let Some(found) = next_step(run, join, &hashes).await? {
            match found {
                Found::Probed { rows, repeated, is_last } => {
                    for (number, met, has_matched) in rows {
                        assert_eq!(repeated, partners[number].is_some());
                        assert!(probe_matches[number].is_none(), "a row came after its last table");
                        partners[number].get_or_insert_default().add(met);
                        probe_matches[number] = is_last.then_some(has_matched);
                    }
                }
                Found::Built(rows) => rows.into_iter().for_each(|(number, has_matched)| {
                    assert!(build_matches[number].replace(has_matched).is_none(), "it came twice");
                }),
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

    let mut model = BTreeMap::<u64, Partners>::new();
    (0..rows.len()).for_each(|number| model.entry(hashes[number]).or_default().add([number]));
    let probe_hashes = &hashes[..probed];
    assert!(probe_hashes.iter().map(|hash| Some(model[hash])).eq(partners), "other rows met");

    let passing = (0..rows.len()).filter(|&number| passes_filter(number));
    let passing_hashes = BTreeSet::from_iter(passing.map(|number| hashes[number]));
    let expected = probe_hashes.iter().map(|hash| Some(passing_hashes.contains(hash)));
    assert!(expected.eq(probe_matches), "other probe rows have matched");
    let probe_hashes = BTreeSet::from_iter(probe_hashes);
    let has_matched = |number| passes_filter(number) && probe_hashes.contains(&hashes[number]);
    let expected = (0..rows.len()).map(|number| Some(has_matched(number)));
    assert!(expected.eq(build_matches), "other build rows have matched");
    Ok(())
}
