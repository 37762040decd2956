//! Sizes and times of one table, taken the same way for every tool.

use crate::ours::Forebay;
use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use forebay::Store;
use rivals::parquet::{INPUT_ROWS, Parquet, read};
use rivals::vortex::{Chunking, Vortex};
use rivals::{Cached, Tool, arrow::Arrow};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use std::{collections::HashMap, hint::black_box, path::Path, thread};

/// Long enough for a background thread to return idle pages.
const SETTLE: Duration = Duration::from_secs(1);

fn open(tool: &str) -> Result<Box<dyn Tool>> {
    Ok(match tool {
        "forebay" => Box::new(Forebay(Store::builder().build()?)),
        "arrow" => Box::new(Arrow),
        "parquet" => Box::new(Parquet),
        "vortex-chunks" => Box::new(Vortex::new(Chunking::Batches)),
        "vortex-whole" => Box::new(Vortex::new(Chunking::WholeColumns)),
        _ => bail!("there is no tool named {tool}"),
    })
}

/// The bytes that a tool needs for a file. Fails unless it gives back the same rows.
pub fn size(tool: &str, file: &Path) -> Result<Value> {
    let tool = open(tool)?;
    let before = resident_bytes()?;
    let cached = tool.build(&read(file)?)?;
    thread::sleep(SETTLE);
    let resident = resident_bytes()?.saturating_sub(before);
    let (bytes, input) = (cached.bytes(), read(file)?);
    let fields = input[0].schema_ref().fields();
    let columns: Vec<_> = fields.iter().map(|f| f.name()).zip(cached.column_bytes()).collect();
    check(&*cached, &input)?;
    Ok(json!({ "bytes": bytes, "resident": resident, "columns": columns }))
}

/// Anonymous memory, which leaves out code, after the allocator has returned what it can.
fn resident_bytes() -> Result<u64> {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and releases only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line.context("no RssAnon")?.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

/// Compares types and values, wherever the batches of either side end.
fn check(cached: &dyn Cached, input: &[RecordBatch]) -> Result<()> {
    let (mut row, mut differs) = (0, None);
    cached.scan(INPUT_ROWS, &mut |mut batch| {
        while batch.num_rows() > 0 && differs.is_none() {
            let (expected, start) = (&input[row / INPUT_ROWS], row % INPUT_ROWS);
            let len = batch.num_rows().min(expected.num_rows() - start);
            if len == 0 || batch.slice(0, len).columns() != expected.slice(start, len).columns() {
                differs = Some(row..row + len);
            }
            (batch, row) = (batch.slice(len, batch.num_rows() - len), row + len);
        }
    })?;
    if let Some(rows) = differs {
        bail!("rows {rows:?} differ from the input");
    }
    let rows: usize = input.iter().map(RecordBatch::num_rows).sum();
    ensure!(row == rows, "{row} of {rows} rows came back");
    Ok(())
}

/// Times one step for each line of input: `TOOL build|scan|q6 BATCH_ROWS`. Each thread has an
/// equal run of the batches. The answer is the count of rows, or Q6's revenue.
pub fn serve(file: &Path, threads: usize) -> Result<()> {
    let input = read(file)?;
    let shares: Vec<_> = input.chunks(input.len().div_ceil(threads)).collect();
    let (mut tools, mut built) = (HashMap::new(), HashMap::new());
    for line in std::io::stdin().lines() {
        let line = line?;
        let [name, step, batch_rows] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("cannot understand {line:?}");
        };
        let batch_rows = batch_rows.parse()?;
        if !tools.contains_key(name) {
            tools.insert(name.to_owned(), open(name)?);
        }
        let (seconds, answer) = if step == "build" {
            built.remove(name);
            let (seconds, parts) = time(&shares, |share| tools[name].build(share))?;
            built.insert(name.to_owned(), parts);
            (seconds, None)
        } else {
            let parts = built.get(name).with_context(|| format!("{name} has built nothing"))?;
            let (seconds, answers) = time(parts, |part| match step {
                "scan" => count_rows(&**part, batch_rows),
                "q6" => part.q6(batch_rows),
                _ => bail!("there is no step named {step}"),
            })?;
            (seconds, Some(i64::try_from(answers.iter().sum::<i128>())?))
        };
        println!("{}", json!({ "seconds": seconds, "answer": answer }));
    }
    Ok(())
}

fn count_rows(cached: &dyn Cached, batch_rows: usize) -> Result<i128> {
    let mut rows = 0;
    cached.scan(batch_rows, &mut |batch| rows += black_box(batch).num_rows() as i128)?;
    Ok(rows)
}

/// Works on every item at once, each on its own thread.
fn time<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<(f64, Vec<R>)> {
    let start = Instant::now();
    let results = thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a tool panicked")).collect()
    });
    let seconds = start.elapsed().as_secs_f64();
    Result::map(results, |results| (seconds, results))
}
