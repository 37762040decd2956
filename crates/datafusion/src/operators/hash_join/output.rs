//! What each type of join makes of pairs and of single rows: its filter, its flags and its columns.

use super::matcher::{Lookup, Matcher, Pairs, Wanted};
use super::side::SideLayout;
use crate::streams::{batch_with_row_count, compacted};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{filter, take};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, cast::as_boolean_array};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use forebay::buffer::MatchFlags;
use std::sync::Arc;

/// Which rows of one side a join emits by themselves, once they have met all their partners.
#[derive(Clone, Copy, PartialEq)]
pub enum SingleRows {
    None,
    Matched,
    Unmatched,
    /// Each with a column that says whether it has matched.
    Marked,
}

impl SingleRows {
    pub fn of(join_type: JoinType, side: JoinSide) -> Self {
        // As the type would be with this side on the left.
        match if side == JoinSide::Left { join_type } else { join_type.swap() } {
            JoinType::Left | JoinType::Full | JoinType::LeftAnti => Self::Unmatched,
            JoinType::LeftSemi => Self::Matched,
            JoinType::LeftMark => Self::Marked,
            _ => Self::None,
        }
    }

    pub fn include_unmatched(self) -> bool {
        matches!(self, Self::Unmatched | Self::Marked)
    }
}

/// A join's columns and condition, in terms of the rows that it keeps. Left is the build side.
pub struct JoinLayout {
    pub build: SideLayout,
    pub probe: SideLayout,
    pub schema: SchemaRef,
    pub join_type: JoinType,
    /// By their positions in the sides' layouts. One of no side is the mark.
    columns: Vec<ColumnIndex>,
    /// With its columns, in the same way.
    filter: Option<(JoinFilter, Vec<ColumnIndex>)>,
}

impl JoinLayout {
    /// `probe` is the schema of the probe rows. Any columns that it has after those of the join's right side
    /// are added to the output.
    pub fn new(join: &HashJoinExec, probe: &Schema) -> Result<Self> {
        let (left, right) = (join.left().schema(), join.right().schema());
        let (_, all_columns) = build_join_schema(&left, &right, join.join_type());
        let mut columns = match join.projection.as_deref() {
            Some(projection) => projection.iter().map(|&it| all_columns[it].clone()).collect(),
            None => all_columns,
        };
        let mut fields = join.schema().fields().to_vec();
        for index in right.fields().len()..probe.fields().len() {
            columns.push(ColumnIndex { index, side: JoinSide::Right });
            fields.push(probe.fields()[index].clone());
        }

        let filter_columns = join.filter().map_or(&[][..], JoinFilter::column_indices);
        let needed = |side| {
            columns
                .iter()
                .chain(filter_columns)
                .filter(move |it| it.side == side)
                .map(|it| it.index)
        };
        let (keys, nulls) = (join.on().iter(), join.null_equality());
        let build =
            SideLayout::new(&left, needed(JoinSide::Left), keys.clone().map(|it| &it.0), nulls)?;
        let probe = SideLayout::new(probe, needed(JoinSide::Right), keys.map(|it| &it.1), nulls)?;
        let in_layouts = |columns: &[ColumnIndex]| {
            let moved = |&ColumnIndex { index, side }: &ColumnIndex| match side {
                JoinSide::Left => ColumnIndex { index: build.position_of(index), side },
                JoinSide::Right => ColumnIndex { index: probe.position_of(index), side },
                JoinSide::None => ColumnIndex { index, side },
            };
            Vec::from_iter(columns.iter().map(moved))
        };
        Ok(Self {
            schema: Arc::new(Schema::new_with_metadata(fields, join.schema().metadata().clone())),
            join_type: *join.join_type(),
            columns: in_layouts(&columns),
            filter: join.filter().map(|filter| (filter.clone(), in_layouts(filter_columns))),
            build,
            probe,
        })
    }

    fn wanted(&self) -> Wanted {
        match self.join_type {
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => Wanted::Pairs,
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => Wanted::BuildFlags,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => Wanted::ProbeFlags,
        }
    }

    pub fn matcher<'a>(&'a self, lookup: &'a Lookup) -> Matcher<'a> {
        Matcher::new(lookup, [&self.build, &self.probe], self.wanted(), self.filter.is_none())
    }

    /// Flags the rows of the pairs that pass the filter. Gives those pairs, if the join emits pairs.
    pub fn join_pairs(&self, lookup: &Lookup, mut pairs: Pairs) -> Result<Option<RecordBatch>> {
        if let Some((filter, columns)) = &self.filter {
            let batch = batch_of_pairs(filter.schema(), columns, lookup, &pairs)?;
            let passes = filter.expression().evaluate(&batch)?.into_array(batch.num_rows())?;
            let passes = as_boolean_array(&passes)?;
            let passing = (0..passes.len()).filter(|&it| passes.is_valid(it) && passes.value(it));
            let (build, probe) = passing.map(|it| (pairs.build[it], pairs.probe[it])).unzip();
            pairs = Pairs { build, probe };
        }
        for (side, rows, flags) in [
            (JoinSide::Left, &pairs.build, &lookup.build_matches),
            (JoinSide::Right, &pairs.probe, &lookup.probe_matches),
        ] {
            if SingleRows::of(self.join_type, side) != SingleRows::None {
                rows.iter().for_each(|&row| flags.set(row as usize));
            }
        }
        if self.wanted() != Wanted::Pairs || pairs.probe.is_empty() {
            return Ok(None);
        }
        let joined = batch_of_pairs(&self.schema, &self.columns, lookup, &pairs)?;
        // A few rows of views would keep whole blocks alive, after the join has stopped paying for them.
        let columns = joined.columns().iter().map(compacted).collect::<Result<_>>()?;
        batch_with_row_count(&self.schema, columns, joined.num_rows()).map(Some)
    }

    /// What the join emits of some rows of one side, which have met all their partners.
    pub fn join_single_rows(
        &self,
        side: JoinSide,
        rows: &RecordBatch,
        matches: &MatchFlags,
    ) -> Result<Option<RecordBatch>> {
        let flags = |wanted| (0..rows.num_rows()).map(move |row| matches.is_set(row) == wanted);
        let is_emitted = match SingleRows::of(self.join_type, side) {
            SingleRows::None => return Ok(None),
            SingleRows::Matched => flags(true).collect(),
            SingleRows::Unmatched => flags(false).collect(),
            SingleRows::Marked => vec![true; rows.num_rows()],
        };
        let is_emitted = BooleanArray::from(is_emitted);
        let count = is_emitted.true_count();
        if count == 0 {
            return Ok(None);
        }
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(column, field)| {
            Ok(match column.side {
                JoinSide::None => {
                    Arc::new(BooleanArray::from(Vec::from_iter(flags(true)))) as ArrayRef
                }
                _ if column.side == side => {
                    compacted(&filter(rows.column(column.index), &is_emitted)?)?
                }
                _ => new_null_array(field.data_type(), count),
            })
        });
        batch_with_row_count(&self.schema, columns.collect::<Result<_>>()?, count).map(Some)
    }
}

/// These columns of some pairs. There must be at least one.
fn batch_of_pairs(
    schema: &SchemaRef,
    columns: &[ColumnIndex],
    lookup: &Lookup,
    pairs: &Pairs,
) -> Result<RecordBatch> {
    let build_rows = Vec::from_iter(pairs.build.iter().map(|&row| lookup.table.locate(row)));
    let probe_rows = UInt32Array::from(pairs.probe.clone());
    let columns = columns.iter().map(|column| match column.side {
        JoinSide::Left => lookup.table.gather(column.index, &build_rows),
        _ => Ok(take(lookup.rows.batch.column(column.index), &probe_rows, None)?),
    });
    batch_with_row_count(schema, columns.collect::<Result<_>>()?, pairs.probe.len())
}
