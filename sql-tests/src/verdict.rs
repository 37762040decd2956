//! Decides which differences from a test's expected result are allowed.
//!
//! Forebay changes the text of plans and settings, adds a schema, and may change the order of rows
//! where SQL promises none. Any other difference is a failure, unless `allowed.txt` lists it.

use crate::run::{Failure, StatementOutcome};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use sqllogictest::TestErrorKind;
use std::fmt;

/// Queries whose other result is allowed for a reason that no rule here sees, each with that reason.
const ALLOWED_DIFFERENCES: &str = include_str!("../allowed.txt");

/// How a statement's outcome is counted. The `Display` text says what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    FailsOnStock,
    PlanText,
    SettingText,
    MonitoringSchema,
    RowOrder,
    Listed,
    Failed,
}

impl Verdict {
    /// Judges a statement that passes on stock DataFusion. Only a different result can be excused:
    /// an unexpected error never is.
    pub fn of(outcome: &StatementOutcome) -> Self {
        let is_listed = ALLOWED_DIFFERENCES
            .lines()
            .any(|line| line.split(' ').next() == Some(&outcome.location));
        let (expected, actual) = match &outcome.error {
            None => return Self::Passed,
            Some(Failure::Check(TestErrorKind::QueryResultMismatch {
                expected, actual, ..
            })) => (lines(expected), lines(actual)),
            // The file expects an error, and the statement succeeded.
            Some(Failure::Check(TestErrorKind::Ok { .. })) if is_listed => return Self::Listed,
            Some(_) => return Self::Failed,
        };
        let sql = outcome.sql.trim_start().to_lowercase();
        let without_forebay_rows =
            actual.iter().filter(|row| !row.split(' ').any(|word| word == "forebay"));
        if sql.starts_with("explain") {
            Self::PlanText
        } else if sql.contains("df_settings")
            || ["show all", "show datafusion."].iter().any(|it| sql.starts_with(it))
        {
            Self::SettingText
        } else if without_forebay_rows.eq(&expected) {
            Self::MonitoringSchema
        } else if sorted(expected) == sorted(actual) && has_no_order(&outcome.sql) {
            Self::RowOrder
        } else if is_listed {
            Self::Listed
        } else {
            Self::Failed
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::FailsOnStock => "failed on stock, and are not compared",
            Self::PlanText => "differ in the text of a plan",
            Self::SettingText => "differ in the text of a setting",
            Self::MonitoringSchema => "also list the schema `forebay`",
            Self::RowOrder => "have no ORDER BY, and give the same rows in another order",
            Self::Listed => "differ for a reason that allowed.txt gives",
            Self::Failed => "FAILED",
        })
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).collect()
}

fn sorted(mut rows: Vec<&str>) -> Vec<&str> {
    rows.sort_unstable();
    rows
}

/// Whether this is a query whose outermost level has no `ORDER BY`.
fn has_no_order(sql: &str) -> bool {
    let Ok(statements) = DFParser::parse_sql(sql) else { return false };
    let Some(Statement::Statement(statement)) = statements.front() else { return false };
    matches!(&**statement, ast::Statement::Query(query) if query.order_by.is_none())
}
