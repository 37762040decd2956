//! Runs SQL over a folder of Parquet files, within a memory budget.
//!
//! ```sh
//! cargo run --release -p forebay-datafusion --example sql -- \
//!     --data DIR --memory 128MiB --cache "SELECT count(*) FROM orders"
//! ```

use anyhow::{Context, anyhow};
use clap::Parser;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::common::TableReference;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion::sql::parser::DFParser;
use forebay::Store;
use forebay_datafusion::SessionExt;
use futures::TryStreamExt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, process::ExitCode};

/// A result is printed as tables of about this many rows, so that it need not fit in memory.
const PAGE_ROWS: usize = 10_000;

/// Runs SQL over a folder of Parquet files, within a memory budget.
#[derive(Parser)]
struct Args {
    /// A folder in which each NAME.parquet is the table NAME
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The budget for cached tables, operators and spill files, such as 128MiB
    #[arg(long, value_name = "SIZE")]
    memory: bytesize::ByteSize,
    /// Cache the tables that the query uses before running it
    #[arg(long)]
    cache: bool,
    /// Write the result as an Arrow IPC stream, and do not print it
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// One statement or several. With --output, the last result is the one kept
    query: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Args::parse()).await else { return ExitCode::SUCCESS };
    let cause = error.downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(args: Args) -> anyhow::Result<()> {
    let store = Store::builder().memory(args.memory.as_u64().try_into()?).build()?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if args.memory <= bytesize::ByteSize::mib(512) {
        unmap_freed_buffers();
    }
    let session = SessionContext::new().with_forebay(&store)?;
    let files = parquet_files(&args.data)
        .map_err(|error| anyhow!("cannot read {}: {error}", args.data.display()))?;

    let statements = DFParser::parse_sql(&args.query)?;
    anyhow::ensure!(!statements.is_empty(), "the query is empty");
    for statement in statements {
        for name in session.state().resolve_table_references(&statement)? {
            if let Some(file) = file_for(&files, name.table())
                && !session.table_exist(name.clone())?
            {
                let registered = register(&session, name, file, args.cache).await;
                registered.map_err(|error| anyhow!("cannot load {}: {error}", file.display()))?;
            }
        }
        let plan = session.state().statement_to_plan(statement).await?;
        let rows = session.execute_logical_plan(plan).await?.execute_stream().await?;
        match &args.output {
            _ if rows.schema().fields().is_empty() => {}
            Some(path) => write(rows, path).await?,
            None => print(rows).await?,
        }
    }
    Ok(())
}

/// glibc keeps the buffers that operators free, while cached chunks take their place in the
/// budget. Mapping each by itself costs page faults, and is worth that where memory is tight.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn unmap_freed_buffers() {
    // SAFETY: `mallopt` takes no pointer, and any threshold is valid for any allocation.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10) };
}

fn parquet_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| std::path::absolute(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet")));
    files.sort();
    Ok(files)
}

/// SQL lowers the case of a name that is not quoted.
fn file_for<'a>(files: &'a [PathBuf], table: &str) -> Option<&'a PathBuf> {
    let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let exact = files.iter().find(|file| stem(file) == table);
    exact.or_else(|| files.iter().find(|file| stem(file).to_lowercase() == table))
}

async fn register(
    session: &SessionContext,
    name: TableReference,
    file: &Path,
    cache: bool,
) -> anyhow::Result<()> {
    // As a path, a name with `*`, `?` or `[` in it would be a pattern.
    let file = fs::canonicalize(file)?;
    let url = if file.is_dir() {
        url::Url::from_directory_path(file)
    } else {
        url::Url::from_file_path(file)
    };
    let options = ParquetReadOptions::default().file_extension("");
    session.register_parquet(name.clone(), url.ok().context("it has no URL")?, options).await?;
    if cache {
        session.cache_table(name).await?.fill(&session.state()).await?;
    }
    Ok(())
}

async fn write(mut rows: SendableRecordBatchStream, path: &Path) -> anyhow::Result<()> {
    let cannot_write = |error: io::Error| anyhow!("cannot write {}: {error}", path.display());
    // The file gets its name only once it is whole. A link, pipe or device is written as it is.
    let is_special = path.symlink_metadata().is_ok_and(|it| !it.is_file());
    let folder = std::path::absolute(path)?.with_file_name("");
    let draft = (!is_special)
        .then(|| tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path)));
    let draft = draft.transpose().map_err(cannot_write)?;
    let file = draft.as_ref().map_or_else(|| fs::File::create(path), |it| it.as_file().try_clone());
    let mut writer = StreamWriter::try_new_buffered(file.map_err(cannot_write)?, &rows.schema())?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    draft
        .map(|draft| draft.persist(path))
        .transpose()
        .map_err(|error| cannot_write(error.error))?;
    Ok(())
}

async fn print(mut rows: SendableRecordBatchStream) -> anyhow::Result<()> {
    let (schema, mut page, mut count) = (rows.schema(), Vec::new(), 0);
    let show = |page: &[_]| -> anyhow::Result<()> {
        Ok(writeln!(io::stdout(), "{}", pretty_format_batches_with_schema(schema.clone(), page)?)?)
    };
    while let Some(batch) = rows.try_next().await? {
        if count >= PAGE_ROWS {
            show(&std::mem::take(&mut page))?;
            count = 0;
        }
        count += batch.num_rows();
        page.push(batch);
    }
    show(&page)
}

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
    use datafusion::arrow::{datatypes::Int64Type, ipc::reader::StreamReader};
    use datafusion::parquet::arrow::ArrowWriter;

    fn folder_with(file: &str) -> tempfile::TempDir {
        let folder = tempfile::Builder::new().prefix("my [data] ").tempdir().unwrap();
        let numbers = std::sync::Arc::new(Int64Array::from(vec![1, 2, 4]));
        let rows = RecordBatch::try_from_iter([("n", numbers as _)]).unwrap();
        let file = fs::File::create(folder.path().join(file)).unwrap();
        let mut writer = ArrowWriter::try_new(file, rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
        fs::write(folder.path().join("broken.parquet"), "no Parquet").unwrap();
        folder
    }

    async fn first_value(data: &Path, cache: bool, query: &str) -> anyhow::Result<i64> {
        let (output, memory) = (data.join("out.arrows"), bytesize::ByteSize::mib(32));
        run(Args {
            data: data.into(),
            memory,
            cache,
            output: Some(output.clone()),
            query: query.into(),
        })
        .await?;
        let rows =
            StreamReader::try_new(fs::File::open(output)?, None)?.next().context("no rows")??;
        Ok(rows.column(0).as_primitive::<Int64Type>().value(0))
    }

    #[tokio::test]
    async fn a_file_is_a_table_whatever_its_name() {
        let names = [
            ("t.parquet", "t"),
            ("Sales.PARQUET", "Sales"),
            ("Q1 50%.v2.parquet", "\"Q1 50%.v2\""),
        ];
        for ((file, table), cache) in names.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let query = format!(
                "CREATE VIEW v AS SELECT n FROM {table}; SELECT sum(n) FROM v; DROP VIEW v"
            );
            assert_eq!(first_value(folder_with(file).path(), cache, &query).await.unwrap(), 7);
        }
    }

    #[tokio::test]
    async fn a_failure_names_its_cause_and_leaves_no_output() {
        let folder = folder_with("t.parquet");
        let cases = [
            ("SELECT * FROM broken", "broken.parquet"),
            ("SELECT * FROM absent", "absent"),
            ("SELECT 1 / (n - 2) FROM t", "zero"),
            (" ", "empty"),
        ];
        for (query, cause) in cases {
            let error = first_value(folder.path(), true, query).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
        }
    }
}
