//! Which differences from a test's expected result are allowed.

use crate::run::{Failure, Outcome};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use sqllogictest::TestErrorKind;
use std::fmt;

/// Queries whose other result is allowed for a reason that no rule here sees, each with that reason.
const LISTED: &str = include_str!("../allowed.txt");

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
    /// For a statement that passes on stock. Only one that ran can be excused: an error never is.
    pub fn of(outcome: &Outcome) -> Self {
        let is_listed = LISTED.lines().any(|line| line.split(' ').next() == Some(&outcome.place));
        let (expected, actual) = match &outcome.error {
            None => return Self::Passed,
            Some(Failure::Check(TestErrorKind::QueryResultMismatch {
                expected, actual, ..
            })) => (lines(expected), lines(actual)),
            Some(Failure::Check(TestErrorKind::Ok { .. })) if is_listed => return Self::Listed,
            Some(_) => return Self::Failed,
        };
        let sql = outcome.sql.trim_start().to_lowercase();
        let not_ours = actual.iter().filter(|row| !row.split(' ').any(|word| word == "forebay"));
        if sql.starts_with("explain") {
            Self::PlanText
        } else if sql.contains("df_settings")
            || ["show all", "show datafusion."].iter().any(|it| sql.starts_with(it))
        {
            Self::SettingText
        } else if not_ours.eq(&expected) {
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
