//! The size of any tables and the time to build and scan them, beside the `parquet` crate with zstd in memory.
//!
//! ```sh
//! cargo bench -p forebay --bench text -- [--columns] [--contains COLUMN=TEXT] FILE.parquet…
//! ```
//!
//! It prints a line of JSON for each file, which `benches/peers/text.py` reads. All is on one thread, and each table is
//! compared with its input. The two take turns, and a time is a median.

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use forebay::{Store, Table, col};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::{basic::Compression, file::properties::WriterProperties};
use std::{fs::File, hint::black_box, time::Instant};

const INPUT_ROWS: usize = 1 << 16;
const SCAN_ROWS: usize = 8192;
const BUILDS: usize = 3;
const SCANS: usize = 9;

/// The median milliseconds of each of two pieces of work.
fn take_turns(rounds: usize, work: [&dyn Fn() -> Result<()>; 2]) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (work, times) in work.iter().zip(&mut times) {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    }))
}

fn cache(store: &Store, batches: &[RecordBatch]) -> Result<Table> {
    let table = store.unnamed_dataset().table(batches[0].schema())?;
    let mut writer = table.writer(0)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(table)
}

fn to_parquet(batches: &[RecordBatch]) -> Result<Bytes> {
    let zstd = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(zstd.build()))?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

/// The milliseconds to count the rows that contain `needle`: in the table, and with Arrow's kernel in the batches.
fn time_contains(
    table: &Table,
    batches: &[RecordBatch],
    column: &str,
    needle: &str,
) -> Result<[f64; 2]> {
    let ours = || -> Result<usize> {
        let scan = table.scan().columns([""; 0]).filter(col(column).contains(needle));
        scan.open()?.map(|batch| Ok(batch?.num_rows())).sum()
    };
    let needle = StringArray::new_scalar(needle);
    let arrow = || -> Result<usize> {
        let count = |batch: &RecordBatch| {
            Ok(arrow_string::like::contains(batch[column].as_string::<i32>(), &needle)?
                .true_count())
        };
        batches.iter().map(count).sum()
    };
    ensure!(ours()? == arrow()?, "the counts differ");
    take_turns(SCANS, [&|| ours().map(drop), &|| arrow().map(drop)])
}

fn main() -> Result<()> {
    let store = Store::builder().build()?;
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let mut shows_columns = false;
    let mut search = None;
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--columns" => shows_columns = true,
            "--contains" => search = arguments.next(),
            path => measure(&store, path, shows_columns, search.as_deref())?,
        }
    }
    Ok(())
}

fn measure(store: &Store, path: &str, shows_columns: bool, search: Option<&str>) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open {path}"))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(INPUT_ROWS);
    let batches = reader.build()?.collect::<Result<Vec<_>, _>>()?;
    let schema = batches.first().context("the file has no rows")?.schema();
    let table = cache(store, &batches)?;
    let parquet = to_parquet(&batches)?;
    let footer = ArrowReaderMetadata::load(&parquet, Default::default())?;
    let scanned = table.scan().open()?.collect::<Result<Vec<_>, _>>()?;
    ensure!(
        concat_batches(&schema, &scanned)? == concat_batches(&schema, &batches)?,
        "{path} differs"
    );
    drop(scanned);

    let build = take_turns(
        BUILDS,
        [&|| cache(store, &batches).map(drop), &|| to_parquet(&batches).map(drop)],
    )?;
    let scan_table = || {
        let mut rows = table.scan().batch_size(SCAN_ROWS).open()?;
        Ok(rows.try_for_each(|batch| batch.map(|batch| drop(black_box(batch))))?)
    };
    let scan_parquet = || {
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(parquet.clone(), footer.clone());
        let mut rows = reader.with_batch_size(SCAN_ROWS).build()?;
        Ok(rows.try_for_each(|batch| batch.map(|batch| drop(black_box(batch))))?)
    };
    let scan = take_turns(SCANS, [&scan_table, &scan_parquet])?;
    let bytes = [table.size().cached_bytes, parquet.len() as u64];
    print!(r#"{{"bytes": {bytes:?}, "build_ms": {build:.2?}, "scan_ms": {scan:.3?}"#);
    if let Some((column, needle)) = search.and_then(|search| search.split_once('=')) {
        print!(r#", "contains_ms": {:.3?}"#, time_contains(&table, &batches, column, needle)?);
    }
    println!("}}");
    for (field, size) in schema.fields().iter().zip(table.column_sizes()).filter(|_| shows_columns)
    {
        eprintln!("  {}: {} bytes, {}", field.name(), size.bytes, size.encodings.join(", "));
    }
    Ok(())
}
