//! Running one file in one mode.

use crate::sessions::{Mode, TestSession};
use anyhow::Context;
use datafusion_sqllogictest::{
    DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use futures::FutureExt;
use indicatif::ProgressBar;
use sqllogictest::{Record, Runner, TestErrorKind, parse_file, strict_column_validator};
use std::{fmt, panic::AssertUnwindSafe, path::Path, time::Duration};

/// Long enough that reaching it means a hang.
const FOREVER: Duration = Duration::from_secs(600);

/// What became of one statement or query.
pub struct Outcome {
    /// Its file below `test_files`, and its line.
    pub place: String,
    pub sql: String,
    pub error: Option<Failure>,
}

pub enum Failure {
    Check(TestErrorKind),
    Panic,
    Hang,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Check(error) => write!(f, "{}", error.display(false)),
            Self::Panic => f.write_str("it panicked"),
            Self::Hang => f.write_str("it did not end"),
        }
    }
}

/// The outcome of each statement, in order. One that fails does not stop the file.
pub async fn run_file(path: &Path, name: &Path, mode: Mode) -> anyhow::Result<Vec<Outcome>> {
    let Some(test) = TestContext::try_new_for_test_file(name).await else {
        println!("SKIPPED {} ({mode:?}): DataFusion cannot set it up", name.display());
        return Ok(Vec::new());
    };
    setup_scratch_dir(name)?;
    let session = TestSession::new(test.session_ctx().clone(), mode)?;
    let mut runner = Runner::new(|| async {
        Ok(DataFusion::new(session.context.clone(), name.to_owned(), ProgressBar::hidden()))
    });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut outcomes = Vec::new();
    for record in parse_file(path).with_context(|| format!("cannot read {}", name.display()))? {
        let (location, sql) = match &record {
            Record::Statement { loc, sql, .. } | Record::Query { loc, sql, .. } => {
                (loc, sql.clone())
            }
            Record::Halt { .. } => break,
            _ => {
                runner.run_async(record).await?;
                continue;
            }
        };
        let file = location.file().rsplit("test_files/").next().unwrap_or_default();
        let place = format!("{file}:{}", location.line());

        session.before_statement().await?;
        let running = AssertUnwindSafe(runner.run_async(record)).catch_unwind();
        let error = match tokio::time::timeout(FOREVER, running).await {
            Ok(Ok(checked)) => checked.err().map(|error| Failure::Check(error.kind())),
            Ok(Err(_)) => Some(Failure::Panic),
            Err(_) => Some(Failure::Hang),
        };
        if sql.trim_start().to_lowercase().starts_with("copy") {
            session.clear_caches().await;
        }
        outcomes.push(Outcome { place, sql, error });
    }
    Ok(outcomes)
}
