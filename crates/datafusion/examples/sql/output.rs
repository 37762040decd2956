//! Prints a result, or writes it to a file. Either way it is streamed, and need not fit in memory.

use anyhow::anyhow;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use std::io::{self, Write};
use std::{fs, path::Path, process::ExitCode};

/// A result is printed as tables of about this many rows, so that it need not fit in memory.
const PAGE_ROWS: usize = 10_000;

/// Writes the rows to `file` as an Arrow IPC stream, or with no file prints them.
pub async fn deliver(rows: SendableRecordBatchStream, file: Option<&Path>) -> anyhow::Result<()> {
    match file {
        // A statement such as `CREATE VIEW` has no result.
        _ if rows.schema().fields().is_empty() => Ok(()),
        Some(path) => write(rows, path).await,
        None => print(rows).await,
    }
}

/// Prints a run's error, if any, and returns the exit code. A closed pipe, as from `head`, is no
/// error.
pub fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let cause = error.downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn write(mut rows: SendableRecordBatchStream, path: &Path) -> anyhow::Result<()> {
    let cannot_write = |error: io::Error| anyhow!("cannot write {}: {error}", path.display());
    // Write to a temporary file and rename it at the end, so that a failed query leaves no partial
    // output. A link, a pipe or a device cannot be replaced like that, and is written directly.
    let is_special = path.symlink_metadata().is_ok_and(|it| !it.is_file());
    let folder = std::path::absolute(path)?.with_file_name("");
    let temporary = (!is_special)
        .then(|| tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path)));
    let temporary = temporary.transpose().map_err(cannot_write)?;
    let file =
        temporary.as_ref().map_or_else(|| fs::File::create(path), |it| it.as_file().try_clone());
    let mut writer = StreamWriter::try_new_buffered(file.map_err(cannot_write)?, &rows.schema())?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
    }
    writer.finish()?;
    temporary
        .map(|temporary| temporary.persist(path))
        .transpose()
        .map_err(|error| cannot_write(error.error))?;
    Ok(())
}

async fn print(mut rows: SendableRecordBatchStream) -> anyhow::Result<()> {
    let schema = rows.schema();
    let mut page = Vec::new();
    let mut page_rows = 0;
    let show = |page: &[_]| -> anyhow::Result<()> {
        Ok(writeln!(io::stdout(), "{}", pretty_format_batches_with_schema(schema.clone(), page)?)?)
    };
    while let Some(batch) = rows.try_next().await? {
        if page_rows >= PAGE_ROWS {
            show(&std::mem::take(&mut page))?;
            page_rows = 0;
        }
        page_rows += batch.num_rows();
        page.push(batch);
    }
    show(&page)
}
