//! The buffers, each with more rows than the budget.

use super::*;
use forebay::buffer::{HashJoin, Hashed, RecordGrouper, RecordSorter, Records, Shuffle, queue};
use forebay::{Error, ErrorKind, Result};
use futures_lite::StreamExt;
use futures_lite::future::zip;
use std::collections::HashSet;

const BATCHES: u64 = 60;
const BATCH_ROWS: u64 = 100;
const ROWS: u64 = BATCHES * BATCH_ROWS;

fn ids(batch: u64) -> Vec<u64> {
    (batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS).collect()
}

/// Records of 1,000 bytes, which sort by their ids.
fn records(batch: u64) -> Records {
    let record = |id: u64| [&id.to_be_bytes(), &noise(id as usize, 992)[..]].concat();
    ids(batch).into_iter().map(record).collect()
}

fn ids_of(records: &Records) -> Vec<u64> {
    records.iter().map(|record| u64::from_be_bytes(*record.first_chunk().unwrap())).collect()
}

/// Calls `$call` again until a future of it that may be cancelled at an early poll is not.
macro_rules! despite_cancelling {
    ($rng:ident, $call:expr) => {
        loop {
            if let Some(outcome) = cancel_at($rng.usize(1..4), $call).await {
                break outcome;
            }
        }
    };
}

/// Runs a test in a full cache, with a source of the polls at which to cancel.
fn in_full_cache(test: impl AsyncFnOnce(&Rig, fastrand::Rng) -> Result<()>) -> Result<()> {
    let rig = Rig::new();
    let full = run(rig.fill());
    block_on(test(&rig, fastrand::Rng::with_seed(7)))?;
    drop(full);
    rig.finish();
    Ok(())
}

#[test]
fn a_queue_keeps_its_order() -> Result<()> {
    in_full_cache(async |rig, mut rng| {
        let (writer, reader) = rig.store.account().admit_async(|it| queue(it, ())).await?;
        let mut writer = writer.into_async();
        for batch in 0..BATCHES {
            cancel_at(rng.usize(1..3), writer.push(records(batch))).await.transpose()?;
        }
        let read =
            reader.into_stream().flat_map(|it| futures_lite::stream::iter(ids_of(&it.unwrap())));
        let (finished, read): (_, Vec<_>) = run(zip(writer.finish(), read.collect()));
        assert_eq!(read, Vec::from_iter(0..ROWS));
        finished
    })
}

#[test]
fn a_small_push_to_a_queue_is_ready_at_once() -> Result<()> {
    let store = small(2).build()?;
    let (writer, reader) = queue(store.account(), ())?;
    let (mut writer, mut reader) = (writer.into_async(), reader.into_stream());
    run(async {
        for word in ["ash", "birch"] {
            poll_once(writer.push(Records::from_iter([word]))).await.unwrap()?;
        }
        assert_eq!(reader.next().await.unwrap()?, Records::from_iter(["ash", "birch"]));
        Ok(())
    })
}

#[test]
fn a_queue_whose_index_has_spilled_is_freed_on_another_thread() -> Result<()> {
    for is_aborted in [false, true] {
        let rig = Rig::new();
        let query = rig.store.account().child("query").limit(1200 * KIB).open()?;
        let (writer, reader) = queue(&query, ())?;
        let (mut writer, mut reader) = (writer.into_async(), reader.into_stream());
        let batch = records(0);
        for _ in 0..350 {
            run(writer.push(batch.clone()))?;
        }
        assert!(rig.store.stats().chunks < 450, "the index of over 500 blocks is still in memory");
        if is_aborted {
            query.abort("planned");
            assert_eq!(run(reader.next()).unwrap().unwrap_err().kind(), ErrorKind::Aborted);
        }
        drop((reader, writer));
        crate::support::assert_nothing_held(&rig.store);
        rig.finish();
    }
    Ok(())
}

#[test]
fn a_shuffle_gives_the_rows_of_a_cancelled_pop_to_the_next_of_that_partition() -> Result<()> {
    in_full_cache(async |rig, mut rng| {
        let shuffle = rig.store.account().admit_async(|it| Shuffle::new(it, (), 3)).await?;
        let mut shuffle = shuffle.into_async();
        let mut popped = [(); 3].map(|()| Vec::new());
        for batch in 0..BATCHES {
            cancel_at(rng.usize(1..3), shuffle.push(records(batch), ids(batch)))
                .await
                .transpose()?;
            let partition = rng.usize(..3);
            if batch % 4 == 0
                && let Some(rows) = cancel_at(rng.usize(1..4), shuffle.pop(partition)).await
            {
                popped[partition].extend(ids_of(&rows?.unwrap().batch));
            }
        }
        for (partition, popped) in popped.iter_mut().enumerate() {
            while let Some(rows) = despite_cancelling!(rng, shuffle.pop(partition))? {
                popped.extend(ids_of(&rows.batch));
            }
            assert_eq!(*popped, Vec::from_iter((partition as u64..ROWS).step_by(3)));
        }
        assert_eq!(run(shuffle.pop(3)).unwrap_err().kind(), ErrorKind::NotFound);
        Ok(())
    })
}

#[test]
fn a_join_matches_each_row_once() -> Result<()> {
    in_full_cache(async |rig, mut rng| {
        let join = rig.store.account().admit_async(|it| HashJoin::new(it, (), (), 24)).await?;
        let mut join = join.into_async();
        for batch in 0..BATCHES {
            run(join.push_build(records(batch), ids(batch)))?;
        }
        for batch in 0..BATCHES {
            cancel_at(1, join.push_probe(records(batch), ids(batch))).await.transpose()?;
        }
        join.finish().await?;
        let build = |rows: Vec<Hashed<Records>>| {
            Ok(HashSet::<u64>::from_iter(rows.into_iter().flat_map(|rows| rows.hashes)))
        };
        let mut matched = Vec::new();
        while let Some(ids) = despite_cancelling!(
            rng,
            join.next_probe(build, |probe| {
                Vec::from_iter(probe.rows.hashes.into_iter().filter(|it| probe.table.contains(it)))
            })
        )? {
            matched.extend(ids);
        }
        matched.sort_unstable();
        assert_eq!(matched, Vec::from_iter(0..ROWS));
        Ok(())
    })
}

#[test]
fn a_sorter_of_records_sorts() -> Result<()> {
    in_full_cache(async |rig, mut rng| {
        let mut sorter = rig.store.account().admit_async(RecordSorter::new).await?.into_async();
        let refused = sorter.push(records(0), Records::default()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
        for batch in (0..BATCHES).rev() {
            let push = sorter.push(records(batch), records(batch));
            cancel_at(rng.usize(1..3), push).await.transpose()?;
        }
        sorter.spill().await?;
        let mut sorted = run(sorter.finish())?;
        let mut found = Vec::new();
        while let Some((keys, values)) = despite_cancelling!(rng, sorted.next_records())? {
            assert!(keys == values);
            found.extend(ids_of(&keys));
        }
        assert_eq!(found, Vec::from_iter(0..ROWS));
        Ok(())
    })
}

#[test]
fn a_grouper_of_records_sees_each_row_once() -> Result<()> {
    in_full_cache(async |rig, mut rng| {
        let add = |count: &mut u64, later| *count += later;
        let grouper =
            rig.store.account().admit_async(|it| RecordGrouper::builder(it, add).records());
        let mut grouper = grouper.await?.into_async();
        for batch in (0..BATCHES).chain(0..BATCHES) {
            let push = grouper.push(records(batch), |sum, index| *sum += index as u64);
            cancel_at(rng.usize(1..3), push).await.transpose()?;
        }
        let mut groups = run(grouper.finish())?;
        let mut found = Vec::new();
        while let Some((keys, sums)) = despite_cancelling!(rng, groups.next_groups())? {
            found.extend(ids_of(&keys).into_iter().zip(sums));
        }
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter((0..ROWS).map(|id| (id, 2 * (id % BATCH_ROWS)))));
        Ok(())
    })
}

#[test]
fn an_idle_sorter_answers_a_revocation_from_a_task() -> Result<()> {
    let rig = Rig::new();
    let mut sorter = RecordSorter::new(rig.store.account())?.into_async();
    run(async {
        for batch in 0..10 {
            sorter.push(records(batch), records(batch)).await?;
        }
        let mut rival = rig.store.account().reserve(0)?;
        let wanted = MIN_MEMORY / 2 + 256 * KIB;
        // A request that can wait would have a store's thread answer for the sorter, perhaps before this task can.
        let refusal = std::thread::scope(|scope| scope.spawn(|| rival.try_grow(wanted)).join());
        assert!(refusal.unwrap().is_err());
        sorter.revocations().requested().await;
        sorter.answer_revocation().await?;
        rival.grow_async(wanted, Duration::from_secs(600)).await?;
        drop(sorter);
        Ok::<_, Error>(())
    })?;
    rig.finish();
    Ok(())
}

#[cfg(feature = "arrow")]
#[test]
fn batches_are_sorted_and_grouped_as_streams() -> Result<()> {
    use crate::support::tables::{assert_same_rows, sample};
    use forebay::buffer::{Grouper, SortKey, Sorter};

    in_full_cache(async |rig, mut rng| {
        let batches = Vec::from_iter((0..8).map(|at| sample(at * 5000..(at + 1) * 5000)));
        let (account, schema) = (rig.store.account(), batches[0].schema());
        let sorter = |it: &_| Sorter::new(it, schema.clone(), [SortKey::ascending("id")]);
        let mut sorter = account.admit_async(sorter).await?.into_async();
        for batch in batches.iter().rev() {
            run(sorter.push(batch.clone()))?;
            sorter.spill().await?;
        }
        let mut sorted = sorter.finish().await?;
        let mut found = Vec::new();
        while let Some(batch) = despite_cancelling!(rng, sorted.next()) {
            found.push(batch);
        }
        assert_same_rows(found, &batches);

        let add = |count: &mut u64, later| *count += later;
        let grouper = |it: &_| Grouper::builder(it, add).batches(schema.clone(), ["noise"]);
        let mut grouper = account.admit_async(grouper).await?.into_async();
        for batch in batches.iter().chain(&batches) {
            run(grouper.push(batch.clone(), |count, _| *count += 1))?;
        }
        let groups: Vec<_> = run(grouper.finish().await?.try_collect())?;
        assert!(groups.into_iter().flat_map(|it| it.states).eq([2; 40_000]));
        Ok(())
    })
}
