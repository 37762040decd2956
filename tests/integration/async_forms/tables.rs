//! Writing, changing and reading tables.

use super::*;
use crate::support::tables::{LAYOUTS, assert_same_rows, sample};
use arrow_array::{BooleanArray, RecordBatch};
use forebay::{Error, Layout, MIB, Result, Scan, col};
use futures_lite::StreamExt;
use futures_lite::future::{yield_now, zip};

/// Checks a scan's rows batch by batch, since a batch that is kept may pin its chunks.
async fn assert_scans_as(scan: Scan, expected: &RecordBatch) {
    let mut stream = scan.stream_async().await.unwrap();
    let mut rows = 0;
    while let Some(batch) = stream.next().await {
        let len = batch.as_ref().unwrap().num_rows();
        assert_same_rows([batch], &[expected.slice(rows, len)]);
        rows += len;
        yield_now().await;
    }
    assert_eq!(rows, expected.num_rows());
}

#[test]
fn every_call_of_a_table_works_in_a_full_cache() -> Result<()> {
    let rig = Rig::new();
    let all = sample(0..30_000);
    for layout in LAYOUTS {
        let table = rig.store.unnamed_dataset().layout(layout).table(all.schema())?;
        run(async {
            let _full = rig.fill().await;
            let mut writer = table.writer(0)?.into_async();
            writer.write(&all.slice(0, 20_000)).await?;
            writer.finish().await?;
            let partition = table.append_async(0, &all.slice(20_000, 10_000)).await?;
            let _full = rig.fill().await;
            assert_scans_as(table.scan(), &all).await;
            let _full = rig.fill().await;
            assert_eq!(table.fetch_async(&[7, 8]).await?, all.slice(7, 2));
            assert_eq!(partition.fetch_async(&[29_999]).await?, all.slice(29_999, 1));

            partition.delete_async(&[0]).await?;
            assert_eq!(table.delete_async(&[0, 1]).await?, 2);
            assert_eq!(table.delete_where_async(col("id").lt(100)).await?, 97);
            let edit = table.scan().filter(col("id").lt(200)).edit_async(|batch, edit| {
                edit.delete(&BooleanArray::from(vec![true; batch.num_rows()]))
            });
            assert_eq!(edit.await?, 100);
            assert_eq!(table.replace_async(0, ["id"], &all.slice(29_000, 1000)).await?, 1000);
            let _full = rig.fill().await;
            table.compact_async().await?;

            let mut stream = Vec::new();
            table.partition_async(0).await?.export_async(&mut stream).await?;
            let copy = table.import_async(1, &stream[..]).await?;
            assert_scans_as(copy.scan(), &all.slice(200, 29_800)).await;
            Ok::<_, Error>(())
        })?;
    }
    rig.finish();
    Ok(())
}

#[test]
fn a_stream_of_resident_rows_stays_on_its_thread_and_one_that_must_write_does_not() -> Result<()> {
    let rig = Rig::new();
    let all = sample(0..30_000);
    let table = rig.store.unnamed_dataset().table(all.schema())?;
    run(async {
        table.append_async(0, &all).await?;
        let mut stream = poll_once(table.scan().stream_async()).await.unwrap()?;
        while poll_once(stream.next()).await.unwrap().is_some() {}

        // The table stays resident, and the only room for a decoder is in a chunk with no disk copy.
        let query = rig.store.account().child("query").limit(MIB).open()?;
        let mut stream = table.scan().filter(col("noise").ne(0)).account(&query).stream()?;
        // The disk is shut first, or a worker might write the chunk ahead of need.
        rig.latch.set_shut(true);
        let unwritten = query.chunk_from(&noise(0, MIB - 8 * KIB))?;
        query.set_limit(query.used());
        assert!(unwritten.is_resident());
        assert!(poll_once(stream.next()).await.is_none());
        rig.latch.set_shut(false);
        let batches: Vec<_> = stream.collect().await;
        assert_same_rows(batches, &[all]);
        assert!(!unwritten.is_resident());
        Ok::<_, Error>(())
    })?;
    drop(table);
    rig.finish();
    Ok(())
}

#[test]
fn a_thousand_writers_and_then_streams_finish_on_one_thread() -> Result<()> {
    let rig = Rig::new();
    rig.store.account().set_limit(8 * MIB);
    let all = sample(0..2000);
    let rows = |index: usize| all.slice(index, 1000);
    let table = rig.store.unnamed_dataset().layout(Layout::Plain).table(all.schema())?;
    let write_and_scan = async |index| {
        let mut writer = table.writer(index).unwrap().into_async();
        writer.write(&rows(index).slice(0, 500)).await.unwrap();
        writer.write(&rows(index).slice(500, 500)).await.unwrap();
        writer.finish().await.unwrap()
    };
    let partitions = run_all((0..1000).map(write_and_scan));
    let scan = async |partition: forebay::TablePartition| {
        assert_scans_as(partition.scan().batch_size(500), &rows(partition.index())).await;
    };
    run_all(partitions.into_iter().map(scan));
    drop(table);
    rig.finish();
    Ok(())
}

#[test]
fn a_stream_that_is_cancelled_at_any_poll_gives_each_row_once() -> Result<()> {
    let rig = Rig::new();
    let all = sample(0..60_000);
    let table = rig.store.unnamed_dataset().table(all.schema())?;
    run(async {
        table.append_async(0, &all).await?;
        let mut stream = table.scan().batch_size(3000).stream_async().await?;
        let (mut found, mut rng) = (Vec::new(), fastrand::Rng::with_seed(7));
        let mut _full;
        loop {
            match cancel_at(rng.usize(1..4), stream.next()).await {
                Some(Some(batch)) => found.push(batch),
                Some(None) => break,
                None => continue,
            }
            _full = rig.fill().await;
        }
        assert_same_rows(found, &[all]);
        Ok::<_, Error>(())
    })?;
    drop(table);
    rig.finish();
    Ok(())
}

#[test]
fn an_async_pin_waits_for_the_step_of_a_scan_that_has_its_memory() -> Result<()> {
    let rig = Rig::new();
    let all = sample(0..30_000);
    let table = rig.store.unnamed_dataset().table(all.schema())?;
    let account = rig.store.account();
    let large = account.chunk_from(&noise(0, MIB))?;
    run(table.append_async(0, &all))?;
    run(account.spill_async())?;
    let rest = account.reserve(MIN_MEMORY - account.used() - MIB - 16 * KIB)?;

    rig.disk.requests();
    rig.latch.set_shut(true);
    // With a limit it reads nothing ahead, so the store's threads stay free. It only filters the plain
    // column, since a batch of that would keep the chunk pinned after the step.
    let mut scan = table.scan().columns(["id"]).filter(col("noise").ne(0)).limit(1).open()?;
    let scan = thread::spawn(move || scan.next().unwrap().map(drop));
    crate::support::eventually("the scan is loading", || !rig.disk.requests().is_empty());
    let mut pinning = large.pin_async();
    // A worker is refused the memory, which wakes the future if its first poll has not seen that.
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(TaskWaker { task: 0, woken: sender }));
    let mut early = Pin::new(&mut pinning).poll(&mut Context::from_waker(&waker));
    if early.is_pending() && woken.recv_timeout(Duration::from_secs(2)).is_ok() {
        early = Pin::new(&mut pinning).poll(&mut Context::from_waker(&waker));
    }
    rig.latch.set_shut(false);
    assert!(early.is_pending(), "{early:?}");
    assert!(*run(pinning)? == noise(0, MIB));
    scan.join().unwrap()?;
    drop((table, large, rest));
    rig.finish();
    Ok(())
}

#[test]
fn changes_wait_for_an_edit_while_other_tasks_go_on() -> Result<()> {
    let store = small(2).build()?;
    let table = store.unnamed_dataset().manual_compaction().table(sample(0..1).schema())?;
    table.append(0, &sample(0..10))?;
    let (resume, paused) = mpsc::channel();
    let (began, has_begun) = mpsc::channel();
    let mut edit = pin!(table.scan().edit_async(move |_, edit| {
        began.send(()).unwrap();
        paused.recv().unwrap();
        edit.append(&sample(10..20))
    }));
    assert!(run(is_pending(edit.as_mut())));
    has_begun.recv().unwrap();
    let later = sample(20..30);
    let read_meanwhile = async {
        assert_eq!(table.fetch_async(&[9]).await.unwrap(), sample(9..10));
        resume.send(()).unwrap();
    };
    let ((edited, appended), ()) =
        run(zip(zip(edit, table.append_async(0, &later)), read_meanwhile));
    edited.and(appended)?;
    assert_same_rows(table.scan().open()?, &[sample(0..30)]);
    Ok(())
}
