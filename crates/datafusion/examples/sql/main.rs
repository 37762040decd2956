//! Runs SQL over a folder of Parquet files, within a memory budget.
//!
//! ```sh
//! cargo run --release -p forebay-datafusion --example sql -- \
//!     --data DIR --memory 128MiB --cache "SELECT count(*) FROM orders"
//! ```

mod folder;
mod output;

use clap::Parser;
use datafusion::prelude::SessionContext;
use forebay::Store;
use forebay_datafusion::SessionExt;
use std::{path::PathBuf, process::ExitCode};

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
    output::exit_code(run(Args::parse()).await)
}

async fn run(args: Args) -> anyhow::Result<()> {
    let store = Store::builder().memory(args.memory.as_u64().try_into()?).build()?;
    let session = SessionContext::new().with_forebay(&store)?;
    let prepare = async |name| match args.cache {
        true => session.cache_table(name).await?.fill(&session.state()).await,
        false => Ok(()),
    };
    folder::Script::new(&args.query, &args.data)?
        .run(&session, args.output.as_deref(), prepare)
        .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::Context;
    use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
    use datafusion::arrow::{datatypes::Int64Type, ipc::reader::StreamReader};
    use datafusion::parquet::arrow::ArrowWriter;
    use std::{fs, path::Path};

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
