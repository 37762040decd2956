//! Runs statements over a folder of Parquet files.
//!
//! A file is registered as a table only when a statement names it, so a broken file that no
//! statement uses does no harm.

use super::output::deliver;
use anyhow::{Context, anyhow};
use datafusion::common::TableReference;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use forebay_datafusion::SessionExt;
use std::path::{Path, PathBuf};
use std::{collections::VecDeque, fs, io};

/// Statements, and the files that their tables may be.
pub struct Script {
    statements: VecDeque<Statement>,
    files: Vec<PathBuf>,
}

impl Script {
    pub fn new(query: &str, data: &Path) -> anyhow::Result<Self> {
        let files = parquet_files(data)
            .map_err(|error| anyhow!("cannot read {}: {error}", data.display()))?;
        let statements = DFParser::parse_sql(query)?;
        anyhow::ensure!(!statements.is_empty(), "the query is empty");
        Ok(Self { statements, files })
    }

    /// Registers each file when a statement first names it, and then calls `prepare`.
    pub async fn run(
        self,
        session: &SessionContext,
        output: Option<&Path>,
        prepare: impl AsyncFn(TableReference) -> datafusion::error::Result<()>,
    ) -> anyhow::Result<()> {
        for statement in self.statements {
            for name in session.state().resolve_table_references(&statement)? {
                if let Some(file) = file_for(&self.files, name.table())
                    && !session.table_exist(name.clone())?
                {
                    let load = async {
                        register(session, name.clone(), file).await?;
                        anyhow::Ok(prepare(name).await?)
                    };
                    load.await
                        .map_err(|error| anyhow!("cannot load {}: {error}", file.display()))?;
                }
            }
            let plan = session.state().statement_to_plan(statement).await?;
            deliver(session.execute_in_store(plan).await?.execute_stream().await?, output).await?;
        }
        Ok(())
    }
}

fn parquet_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| std::path::absolute(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet")));
    files.sort();
    Ok(files)
}

/// Finds the file of a table. SQL lowers the case of a name that is not quoted, so a file whose
/// name differs only in case is the second choice.
fn file_for<'a>(files: &'a [PathBuf], table: &str) -> Option<&'a PathBuf> {
    let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let exact = files.iter().find(|file| stem(file) == table);
    exact.or_else(|| files.iter().find(|file| stem(file).to_lowercase() == table))
}

async fn register(
    session: &SessionContext,
    name: TableReference,
    file: &Path,
) -> anyhow::Result<()> {
    // Register it by URL. Given a path, DataFusion would take `*`, `?` or `[` in it for a pattern.
    let file = fs::canonicalize(file)?;
    let url = if file.is_dir() {
        url::Url::from_directory_path(file)
    } else {
        url::Url::from_file_path(file)
    };
    let options = ParquetReadOptions::default().file_extension("");
    session.register_parquet(name, url.ok().context("it has no URL")?, options).await?;
    Ok(())
}
