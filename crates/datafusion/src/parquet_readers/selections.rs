//! Which rows of a row group are read: those with certain numbers in the file, and of those the ones that pass a test.

use super::opening::FileRows;
use crate::streams::BatchStream;
use datafusion::arrow::array::{Array, AsArray, BooleanBufferBuilder};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{assert_or_internal_err, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::parquet::arrow::arrow_reader::{ArrowPredicate, RowSelection};
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use std::{iter, ops::Range};

/// Rows of one row group, in ascending order.
struct Selected {
    group: usize,
    /// The numbers of all the group's rows.
    all: Range<usize>,
    /// The numbers of those that are selected. There is at least one run.
    runs: Vec<Range<usize>>,
}

impl Selected {
    /// Adds a row, if it comes later in the same row group.
    fn extend(&mut self, row: usize) -> bool {
        let last = self.runs.last_mut().expect("it has a run");
        let belongs = (last.end..self.all.end).contains(&row);
        if belongs && row == last.end {
            last.end += 1;
        } else if belongs {
            self.runs.push(row..row + 1);
        }
        belongs
    }

    fn finish(self) -> (usize, RowSelection) {
        let Self { group, all, runs } = self;
        let runs = runs.into_iter().map(|run| run.start - all.start..run.end - all.start);
        (group, RowSelection::from_consecutive_ranges(runs, all.len()))
    }
}

/// The index of each row group that has rows among `numbers`, in their order, with those rows.
pub fn selections(
    mut numbers: FileRows,
    footer: &ParquetMetaData,
) -> BoxStream<'static, Result<(usize, RowSelection)>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    for group in footer.row_groups() {
        let start = groups.last().map_or(0, |previous| previous.end);
        groups.push(start..start.saturating_add(group.num_rows() as usize));
    }
    let starting_at = move |row: usize| {
        let group = groups.partition_point(|group| group.end <= row);
        let all = groups.get(group).cloned();
        let all = all.ok_or_else(|| internal_datafusion_err!("no row group has row {row}"))?;
        Result::<_>::Ok(Selected { group, all, runs: Vec::from_iter(iter::once(row..row + 1)) })
    };

    let selections = async_try_stream(|mut output| async move {
        let mut open: Option<Selected> = None;
        while let Some(batch) = numbers.try_next().await? {
            for &row in batch.column(0).as_primitive::<Int64Type>().values() {
                let row = row as usize;
                if !open.as_mut().is_some_and(|open| open.extend(row))
                    && let Some(whole) = open.replace(starting_at(row)?)
                {
                    output.emit(whole.finish()).await;
                }
                // Do not look ahead: once it has these rows, a top-k may rule the next row group out.
                if let Some(whole) = open.take_if(|open| row + 1 == open.all.end) {
                    output.emit(whole.finish()).await;
                }
            }
            tokio::task::consume_budget().await;
        }
        if let Some(last) = open {
            output.emit(last.finish()).await;
        }
        Ok(())
    });
    selections.boxed()
}

/// Those of `rows` that pass a `test` of their `values`. It tests no more once `enough` have.
pub async fn passing(
    rows: &RowSelection,
    mut values: BatchStream,
    test: &mut dyn ArrowPredicate,
    enough: usize,
) -> Result<RowSelection> {
    let (mut passed, mut count) = (BooleanBufferBuilder::new(0), 0);
    while count < enough
        && let Some(batch) = values.try_next().await?
    {
        let outcomes = test.evaluate(batch)?;
        let outcomes = match outcomes.nulls() {
            Some(known) => outcomes.values() & known.inner(),
            None => outcomes.values().clone(),
        };
        count += outcomes.count_set_bits();
        passed.append_buffer(&outcomes);
    }
    let is_complete = passed.len() == rows.row_count();
    assert_or_internal_err!(is_complete || count >= enough, "a column has too few rows");
    passed.resize(rows.row_count());
    Ok(rows.and_then(&RowSelection::from_boolean_buffer(passed.finish())))
}
