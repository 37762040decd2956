//! Runs one test file in one mode, and records the outcome of each statement.
//!
//! The session is the one that DataFusion's own runner sets up for that file, with Forebay added as
//! the mode says. A panic or a hang counts as a failure of its statement, and the file goes on.

use crate::sessions::{Mode, TestSession};
use anyhow::Context;
use datafusion_sqllogictest::{
    DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use futures::FutureExt;
use indicatif::ProgressBar;
use sqllogictest::{Record, Runner, TestErrorKind, parse_file, strict_column_validator};
use std::{fmt, panic::AssertUnwindSafe, path::Path, time::Duration};

/// A statement that takes this long is taken to hang.
const HANG_TIMEOUT: Duration = Duration::from_secs(600);

/// What became of one statement or query.
pub struct StatementOutcome {
    /// Its file below `test_files` and its line, as `allowed.txt` names them.
    pub location: String,
    pub sql: String,
    pub error: Option<Failure>,
}

/// How a statement failed.
pub enum Failure {
    /// It ended, but not with the result or the error that the file expects.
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
pub async fn run_file(
    path: &Path,
    name: &Path,
    mode: Mode,
) -> anyhow::Result<Vec<StatementOutcome>> {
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
        let (source_location, sql) = match &record {
            Record::Statement { loc, sql, .. } | Record::Query { loc, sql, .. } => {
                (loc, sql.clone())
            }
            Record::Halt { .. } => break,
            _ => {
                runner.run_async(record).await?;
                continue;
            }
        };
        let file = source_location.file().rsplit("test_files/").next().unwrap_or_default();
        let location = format!("{file}:{}", source_location.line());

        session.before_statement().await?;
        let running = AssertUnwindSafe(runner.run_async(record)).catch_unwind();
        let error = match tokio::time::timeout(HANG_TIMEOUT, running).await {
            Ok(Ok(checked)) => checked.err().map(|error| Failure::Check(error.kind())),
            Ok(Err(_)) => Some(Failure::Panic),
            Err(_) => Some(Failure::Hang),
        };
        // `COPY` writes files directly, so a cached table over them does not hear of the change.
        if sql.trim_start().to_lowercase().starts_with("copy") {
            session.clear_caches().await;
        }
        outcomes.push(StatementOutcome { location, sql, error });
    }
    Ok(outcomes)
}
