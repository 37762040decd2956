//! Blobs, pods, lists and values.

use super::*;
use crate::support::disk::Request;
use forebay::{Blob, BlobWriter, ErrorKind, MIB, Result};
use futures_lite::io::{AsyncWriteExt, Cursor};
use futures_lite::{FutureExt, StreamExt};
use std::panic::AssertUnwindSafe;

pub async fn read(blob: &Blob) -> Result<Vec<u8>> {
    let mut blocks = blob.blocks_async().await?;
    let mut bytes = Vec::new();
    while let Some(block) = blocks.next().await {
        bytes.extend_from_slice(&block?);
    }
    Ok(bytes)
}

#[test]
fn every_format_is_written_and_read_in_a_full_cache() -> Result<()> {
    let rig = Rig::new();
    let pods = rig.store.unnamed_dataset().pods::<u64>()?;
    let lists = rig.store.unnamed_dataset().lists::<u64, u8>()?;
    let values = rig.store.unnamed_dataset().values::<(u64, String)>()?;
    let text = |row: u64| row.to_string().repeat(100);
    run(async {
        let _full = rig.fill().await;
        let mut pod_writer = pods.writer(0)?.into_async();
        let mut list_writer = lists.writer(0)?.into_async();
        let mut value_writer = values.writer(0)?.into_async();
        for row in 0..5000 {
            pod_writer.push(&row).await?;
            pod_writer.extend_from_slice(&[row; 99]).await?;
            list_writer.push(&row, text(row).as_bytes()).await?;
            value_writer.push(&(row, text(row))).await?;
        }
        pod_writer.finish().await?;
        let lists = list_writer.finish().await?;
        let values = value_writer.finish().await?;
        let pods = pods.partition_async(0).await?;
        for row in (0..5000).step_by(131) {
            assert_eq!(pods.get_async(row * 100).await?, row);
            assert_eq!(lists.get_async(row).await?.items(), text(row).as_bytes());
            assert_eq!(values.get_async(row).await?, (row, text(row)));
        }
        assert_eq!(pods.get_async(u64::MAX).await.unwrap_err().kind(), ErrorKind::NotFound);
        let blocks = values.blocks_async().await?;
        assert_eq!(blocks.fold(0, |rows, block| rows + block.unwrap().len()).await, 5000);
        Ok::<_, forebay::Error>(())
    })?;
    drop((pods, lists, values));
    rig.finish();
    Ok(())
}

#[test]
fn a_call_that_need_not_wait_is_ready_at_its_first_poll() -> Result<()> {
    let rig = Rig::new();
    let values = rig.store.unnamed_dataset().values::<u64>()?;
    run(async {
        let mut writer = values.writer(0)?.into_async();
        let mut moved = 0;
        for value in 0..10_000 {
            let mut push = pin!(writer.push(&value));
            if is_pending(push.as_mut()).await {
                moved += 1;
                push.await?;
            }
        }
        assert!(moved < 50, "{moved} pushes went to another thread");
        let partition = writer.finish().await?;
        assert_eq!(poll_once(partition.get_async(77)).await.unwrap()?, 77);
        let mut blocks = poll_once(partition.blocks_async()).await.unwrap()?;
        assert_eq!(poll_once(blocks.next()).await.unwrap().unwrap()?.get(0).unwrap()?, 0);
        poll_once(values.get_or_compute_async(0, async |_| unreachable!())).await.unwrap()?;
        Ok(())
    })
}

#[test]
fn cancelled_writes_are_each_made_once_and_in_order() -> Result<()> {
    let rig = Rig::new();
    let values = rig.store.unnamed_dataset().values::<Vec<u8>>()?;
    run(async {
        let _full = rig.fill().await;
        let mut writer = values.writer(0)?.into_async();
        // With the disk shut, the later ones are cancelled while an earlier one is still under way.
        for row in 0..60 {
            rig.latch.set_shut(row % 20 < 10);
            let polls = if row % 20 < 10 { 1 } else { 1 + row % 3 };
            cancel_at(polls, writer.push(&noise(row, 30 * KIB))).await.transpose()?;
        }
        let partition = writer.finish().await?;
        assert_eq!(partition.rows(), 60);
        for row in 0..60 {
            assert!(partition.get_async(row as u64).await? == noise(row, 30 * KIB));
        }
        Ok::<_, forebay::Error>(())
    })?;
    drop(values);
    rig.finish();
    Ok(())
}

#[test]
fn a_writer_that_is_dropped_in_a_write_does_not_wait_and_leaves_nothing() -> Result<()> {
    let rig = Rig::new();
    let account = rig.store.account().child("query").open()?;
    let blobs = rig.store.unnamed_dataset().account(&account).blobs()?;
    rig.latch.set_shut(true);
    let mut writer = blobs.writer(0)?.into_async();
    assert!(run(cancel_at(1, writer.extend_from_slice(&noise(0, 8 * MIB)))).is_none());
    drop((writer, blobs));
    rig.latch.set_shut(false);
    account.close()?;
    rig.finish();
    Ok(())
}

#[test]
fn a_panic_of_the_disk_reaches_the_task_and_poisons_its_writer() -> Result<()> {
    let rig = Rig::new();
    let blobs = rig.store.unnamed_dataset().blobs()?;
    rig.disk.on_request(|request| match request {
        Request::Write(_) => panic!("a planned fault"),
        Request::Read(len) => Ok(len),
    });
    run(async {
        let mut writer = blobs.writer(0)?.into_async();
        let bytes = noise(0, 8 * MIB);
        let panic = AssertUnwindSafe(writer.extend_from_slice(&bytes)).catch_unwind().await;
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"a planned fault"));
        assert!(writer.finish().await.is_err());
        assert!(!blobs.contains(0));
        Ok(())
    })
}

#[test]
fn a_rebuild_runs_on_another_thread() -> Result<()> {
    let rig = Rig::new();
    let executor = thread::current().id();
    let rebuilds = Arc::new(AtomicUsize::new(0));
    let count = rebuilds.clone();
    let rebuild = move |index, writer: &mut BlobWriter| {
        assert_ne!(thread::current().id(), executor);
        count.fetch_add(1, Relaxed);
        writer.extend_from_slice(&noise(index, MIB))
    };
    let blobs = rig.store.unnamed_dataset().droppable(1, rebuild).blobs()?;
    run(async {
        let mut writer = blobs.writer(3)?.into_async();
        writer.extend_from_slice(&noise(3, MIB)).await?;
        let blob = writer.finish().await?;
        blobs.account().spill_async().await?;
        assert!(blob.is_dropped());
        assert!(read(&blob).await? == noise(3, MIB));
        assert_eq!(rebuilds.load(Relaxed), 1);
        Ok(())
    })
}

#[test]
fn export_and_import_match_the_blocking_forms_and_survive_cancelling() -> Result<()> {
    let rig = Rig::new();
    let blobs = rig.store.unnamed_dataset().blobs()?;
    let bytes = noise(0, 5 * MIB);
    run(async {
        let blob = blobs.get_or_compute_async(0, async |it| it.extend_from_slice(&bytes).await);
        let blob = blob.await?;
        let mut stream = Vec::new();
        assert_eq!(blob.export_async(&mut stream).await?, stream.len() as u64);
        let (source, mut expected) = (blob.clone(), Vec::new());
        let export = move || source.export(&mut expected).map(|_| expected);
        assert!(stream == blobs.account().offload(export).await?);

        stream.write_all(b"next").await?;
        let mut input = Cursor::new(&stream);
        assert!(read(&blobs.import_async(1, &mut input).await?).await? == bytes);
        assert_eq!(&stream[input.position() as usize..], b"next");

        let cut = blobs.import_async(2, &stream[..stream.len() / 2]).await;
        assert_eq!(cut.unwrap_err().kind(), ErrorKind::Corrupt);
        let full = blob.export_async(Cursor::new(&mut [0; 1000][..])).await;
        assert_eq!(full.unwrap_err().kind(), ErrorKind::Io);
        for polls in [1, 2, 3, 9, 20] {
            assert!(cancel_at(polls, blob.export_async(Vec::new())).await.is_none());
            assert!(cancel_at(polls, blobs.import_async(2, &stream[..])).await.is_none());
        }
        assert!(!blobs.contains(2));
        assert!(blobs.free_partition_async(1).await);
        blobs.free_async().await;
        Ok::<_, forebay::Error>(())
    })?;
    drop(blobs);
    rig.finish();
    Ok(())
}

#[test]
fn many_block_streams_share_a_small_budget_on_one_thread() -> Result<()> {
    let rig = Rig::new();
    let blobs = rig.store.unnamed_dataset().blobs()?;
    let write = async |index| {
        let bytes = noise(index, 256 * KIB);
        blobs.get_or_compute_async(index, async |it| it.extend_from_slice(&bytes).await).await
    };
    let written = Vec::from_iter((0..200).map(|index| run(write(index)).unwrap()));
    let check = async |blob: Blob| {
        assert!(read(&blob).await.unwrap() == noise(blob.index(), 256 * KIB));
    };
    run_all(written.into_iter().map(check));
    drop(blobs);
    rig.finish();
    Ok(())
}

#[test]
fn a_store_with_no_threads_makes_each_call_in_its_poll() -> Result<()> {
    let store = small(0).build()?;
    let blobs = store.unnamed_dataset().blobs()?;
    let bytes = noise(0, 6 * MIB);
    let round_trip = async {
        let blob = blobs.get_or_compute_async(0, async |it| it.extend_from_slice(&bytes).await);
        read(&blob.await?).await
    };
    assert!(run(poll_once(round_trip)).unwrap()? == bytes);
    Ok(())
}
