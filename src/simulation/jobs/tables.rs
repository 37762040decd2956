//! Jobs on tables. The model of a table is the list of its rows' numbers.

use super::{Form, Run};
use crate::simulation::shapes::Rows;
use crate::{DatasetBuilder, Layout, Result, Scan, Table, TableWriter, col};
use fastrand::Rng;

fn new_table(builder: DatasetBuilder<'_>, rows: &Rows, rng: &mut Rng) -> Result<Table> {
    builder.layout([Layout::Compact, Layout::Plain][rng.usize(..2)]).table(rows.schema())
}

/// A table for several jobs to read.
pub fn cache_rows(builder: DatasetBuilder<'_>, rows: &Rows, rng: &mut Rng) -> Result<Table> {
    let table = new_table(builder, rows, rng)?;
    table.get_or_compute(0, |writer| writer.write(&rows.slice(0..rows.len())))?;
    Ok(table)
}

/// The table that the job was given, or else one that it writes.
async fn table_of(run: &Run, rng: &mut Rng) -> Result<Table> {
    if let Some(table) = &run.job.table {
        return Ok(table.clone());
    }
    run.pause().await;
    let table = new_table(run.dataset(), run.rows(), rng)?;
    let mut writer = run.form_of(table.writer(0)?, TableWriter::into_async);
    for rows in run.rows().draw_runs(rng) {
        run.pause().await;
        let batch = run.rows().slice(rows);
        match &mut writer {
            Form::Blocking(it) => it.write(&batch)?,
            Form::Async(it) => run.send(it.write(&batch)).await?,
        }
    }
    finish!(run, writer);
    run.note_datasets();
    Ok(table)
}

async fn expect_rows(run: &Run, scan: Scan, expected: &[usize], rng: &mut Rng) -> Result<()> {
    let scan = scan.account(&run.account).batch_size(run.rows().len().div_ceil(rng.usize(1..12)));
    let mut found = Vec::new();
    run.pause().await;
    if run.is_async {
        let mut stream = scan.stream_async().await?;
        while let Some(batch) = run.next(&mut stream).await {
            found.extend(run.rows().check(&{ batch }?));
            run.pause().await;
        }
    } else {
        for batch in scan.open()? {
            found.extend(run.rows().check(&{ batch }?));
            run.pause().await;
        }
    }
    assert!(found == expected, "a scan gave other rows");
    Ok(())
}

async fn expect_fetch(run: &Run, table: &Table, model: &[usize], rng: &mut Rng) -> Result<()> {
    let count = rng.usize(1..6).min(model.len());
    let positions = Vec::from_iter((0..count).map(|_| rng.u64(..model.len() as u64)));
    if !positions.is_empty() {
        run.pause().await;
        let batch = match run.is_async {
            true => run.receive(async || table.fetch_async(&positions).await).await?,
            false => table.fetch(&positions)?,
        };
        let found = run.rows().check(&batch);
        assert_eq!(found, Vec::from_iter(positions.iter().map(|&at| model[at as usize])));
    }
    Ok(())
}

pub async fn scan(run: &Run, rng: &mut Rng) -> Result<()> {
    let table = table_of(run, rng).await?;
    let mut expected = Vec::from_iter(0..run.rows().len());
    let mut scan = table.scan();
    if rng.u8(..3) == 0 {
        let least = rng.usize(..expected.len());
        let left_out = rng.usize(least..expected.len());
        expected.retain(|&number| number >= least && number != left_out);
        scan = scan.filter(col("c0").ge(least as i64).and(col("c0").ne(left_out as i64)));
    }
    if rng.u8(..8) == 0 {
        expected.truncate(rng.usize(..=expected.len()));
        scan = scan.limit(expected.len());
    }
    expect_rows(run, scan, &expected, rng).await
}

pub async fn fetch(run: &Run, rng: &mut Rng) -> Result<()> {
    let table = table_of(run, rng).await?;
    let model = Vec::from_iter(0..run.rows().len());
    for _ in 0..rng.usize(1..4) {
        expect_fetch(run, &table, &model, rng).await?;
    }
    Ok(())
}

/// Through a stream, into another table. The async forms need a real thread, so they are left out.
pub async fn export(run: &Run, rng: &mut Rng) -> Result<()> {
    let table = table_of(run, rng).await?;
    let mut stream = Vec::new();
    run.pause().await;
    table.partition(0)?.export(&mut stream)?;
    run.pause().await;
    let copy = run.dataset().layout(table.layout()).table(run.rows().schema())?;
    copy.import(0, &stream[..])?;
    run.note_datasets();
    expect_rows(run, copy.scan(), &Vec::from_iter(0..run.rows().len()), rng).await
}

/// Appends the rows, with deletes, fetches and compactions in between.
pub async fn change(run: &Run, rng: &mut Rng) -> Result<()> {
    run.pause().await;
    let table = new_table(run.dataset(), run.rows(), rng)?;
    let mut model = Vec::new();
    for rows in run.rows().draw_runs(rng) {
        run.pause().await;
        let batch = run.rows().slice(rows.clone());
        match run.is_async {
            true => table.append_async(0, &batch).await?,
            false => table.append(0, &batch)?,
        };
        model.extend(rows.clone());
        run.note_datasets();
        run.pause().await;
        match rng.u8(..8) {
            0 | 1 => {
                let positions = rng.choose_multiple(0..model.len() as u64, model.len() / 3);
                let deleted = match run.is_async {
                    true => table.delete_async(&positions).await?,
                    false => table.delete(&positions)?,
                };
                assert_eq!(deleted, positions.len() as u64);
                positions.iter().for_each(|&at| model[at as usize] = usize::MAX);
                model.retain(|&number| number != usize::MAX);
            }
            2 => {
                let least = rng.usize(..=rows.end);
                let filter = col("c0").ge(least as i64);
                match run.is_async {
                    true => table.delete_where_async(filter).await?,
                    false => table.delete_where(filter)?,
                };
                model.retain(|&number| number < least);
            }
            3 if run.is_async => _ = table.compact_async().await?,
            3 => _ = table.compact()?,
            4 => expect_fetch(run, &table, &model, rng).await?,
            _ => {}
        }
        run.note_datasets();
    }
    expect_rows(run, table.scan(), &model, rng).await
}
