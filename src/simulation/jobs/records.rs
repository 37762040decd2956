//! Jobs that write bytes or records, and read them back.

use super::{Form, Run};
use crate::{BlobWriter, Blocks, Error, KIB, ListWriter, Result, ValueWriter};
use fastrand::Rng;
use std::io::Read;

/// Gives each block to `check`, and unpins it before it pauses.
async fn read_blocks<B>(run: &Run, blocks: Blocks<B>, mut check: impl FnMut(B)) -> Result<()> {
    if run.is_async {
        let mut stream = blocks.into_stream();
        while let Some(block) = run.next(&mut stream).await {
            check(block?);
            run.pause().await;
        }
    } else {
        for block in blocks {
            check(block?);
            run.pause().await;
        }
    }
    Ok(())
}

pub async fn blob(run: &Run, rng: &mut Rng) -> Result<()> {
    run.pause().await;
    let blobs = run.dataset().blobs()?;
    let mut writer = run.form_of(blobs.writer(0)?, BlobWriter::into_async);
    let mut written = Vec::new();
    for rows in run.rows().draw_runs(rng) {
        let start = written.len();
        rows.for_each(|number| written.extend_from_slice(run.rows().payload(number)));
        run.pause().await;
        match &mut writer {
            Form::Blocking(it) => it.extend_from_slice(&written[start..])?,
            Form::Async(it) => run.send(it.extend_from_slice(&written[start..])).await?,
        }
    }
    let blob = finish!(run, writer);
    run.note_datasets();

    let mut unread = &written[..];
    let mut check = |found: &[u8]| unread = unread.strip_prefix(found).expect("bytes have changed");
    if run.is_async || rng.bool() {
        read_blocks(run, blob.blocks()?, |block| check(&block)).await?;
    } else {
        let mut reader = blob.reader()?;
        let mut buffer = vec![0; rng.usize(10 * KIB..100 * KIB)];
        let unwrap = |error: std::io::Error| error.downcast::<Error>().unwrap();
        while let len @ 1.. = reader.read(&mut buffer).map_err(unwrap)? {
            check(&buffer[..len]);
            run.pause().await;
        }
    }
    assert!(unread.is_empty());
    Ok(())
}

pub async fn lists(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    run.pause().await;
    let lists = run.dataset().lists::<u64, u8>()?;
    let mut writer = run.form_of(lists.writer(0)?, ListWriter::into_async);
    for number in 0..rows.len() {
        run.pause_sometimes().await;
        match &mut writer {
            Form::Blocking(it) => it.push(&(number as u64), rows.payload(number))?,
            Form::Async(it) => run.send(it.push(&(number as u64), rows.payload(number))).await?,
        }
    }
    let partition = finish!(run, writer);
    run.note_datasets();

    run.pause().await;
    let number = rng.usize(..rows.len());
    run.awaits_a_pin.set(true);
    let list = match run.is_async {
        true => run.receive(async || partition.get_async(number as u64).await).await?,
        false => partition.get(number as u64)?,
    };
    assert!({ list }.items() == rows.payload(number));
    run.awaits_a_pin.set(false);
    let mut unread = 0..rows.len();
    read_blocks(run, partition.blocks()?, |block| {
        for (&header, items) in block.iter() {
            assert_eq!(Some(header as usize), unread.next());
            assert!(items == rows.payload(header as usize));
        }
    })
    .await?;
    assert!(unread.is_empty());
    Ok(())
}

pub async fn values(run: &Run, rng: &mut Rng) -> Result<()> {
    let rows = run.rows();
    let value = |number: usize| (number, "~".repeat(rows.payload(number).len()));
    run.pause().await;
    let values = run.dataset().values::<(usize, String)>()?;
    let mut writer = run.form_of(values.writer(0)?, ValueWriter::into_async);
    for number in 0..rows.len() {
        run.pause_sometimes().await;
        match &mut writer {
            Form::Blocking(it) => it.push(&value(number))?,
            Form::Async(it) => run.send(it.push(&value(number))).await?,
        }
    }
    let partition = finish!(run, writer);
    run.note_datasets();

    run.pause().await;
    let number = rng.usize(..rows.len());
    let found = match run.is_async {
        true => run.receive(async || partition.get_async(number as u64).await).await?,
        false => partition.get(number as u64)?,
    };
    assert!(found == value(number));
    let mut unread = 0..rows.len();
    for found in partition.iter()? {
        assert!(Some(found?) == unread.next().map(value));
        run.pause_sometimes().await;
    }
    assert!(unread.is_empty());
    Ok(())
}
