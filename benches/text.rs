//! The size of any tables and the time to build and scan them, beside the `parquet` crate with zstd in memory.
//!
//! ```sh
//! cargo bench -p forebay --bench text -- [--columns] [--threads N] [--contains COLUMN=TEXT] FILE.parquet…
//! ```
//!
//! It prints a line of JSON for each file, which `benches/peers/text.py` reads. Each table is compared with
//! its input. The two take turns, and a time is a median. With several threads, each does all the work at the same time.

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use clap::Parser;
use forebay::{Store, Table, col};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::{basic::Compression, file::properties::WriterProperties};
use std::{fs::File, hint::black_box, thread, time::Instant};

const INPUT_ROWS: usize = 1 << 16;
const SCAN_ROWS: usize = 8192;
const BUILDS: usize = 3;
const SCANS: usize = 9;

#[derive(Parser)]
struct Args {
    /// Also print the size and the encodings of each column
    #[arg(long)]
    columns: bool,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Also time a search of a column
    #[arg(long, value_name = "COLUMN=TEXT")]
    contains: Option<String>,
    files: Vec<String>,
    /// Cargo gives this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

type Work<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// The median milliseconds of each of two pieces of work.
fn take_turns(rounds: usize, threads: usize, work: [Work; 2]) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (work, times) in work.iter().zip(&mut times) {
            let start = Instant::now();
            thread::scope(|scope| {
                let others = Vec::from_iter((1..threads).map(|_| scope.spawn(work)));
                work()?;
                others.into_iter().try_for_each(|other| other.join().expect("it has panicked"))
            })?;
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
    threads: usize,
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
    take_turns(SCANS, threads, [&|| ours().map(drop), &|| arrow().map(drop)])
}

fn main() -> Result<()> {
    let store = Store::builder().build()?;
    let args = Args::parse();
    args.files.iter().try_for_each(|path| measure(&store, path, &args))
}

fn measure(store: &Store, path: &str, args: &Args) -> Result<()> {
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
        args.threads,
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
    let scan = take_turns(SCANS, args.threads, [&scan_table, &scan_parquet])?;
    let bytes = [table.size().cached_bytes, parquet.len() as u64];
    print!(r#"{{"bytes": {bytes:?}, "build_ms": {build:.2?}, "scan_ms": {scan:.3?}"#);
    if let Some((column, needle)) = args.contains.as_ref().and_then(|search| search.split_once('='))
    {
        let times = time_contains(&table, &batches, column, needle, args.threads)?;
        print!(r#", "contains_ms": {times:.3?}"#);
    }
    println!("}}");
    for (field, size) in schema.fields().iter().zip(table.column_sizes()).filter(|_| args.columns) {
        eprintln!("  {}: {} bytes, {}", field.name(), size.bytes, size.encodings.join(", "));
    }
    Ok(())
}
