//! The frame of each row of a window partition, found without having the rows in memory.
//!
//! A frame is a range of positions in the partition. Neither of its edges ever moves backwards, so an edge
//! that depends on the `ORDER BY` keys reads the rows once, by itself. *Peers* are rows with equal keys.
//! In a frame of `RANGE` or `GROUPS` they all have the same one, so edges move a group of peers at a time.

use crate::operators::runs::{RunFinder, Runs};
use crate::streams::BatchStream;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::utils::{compare_rows, get_row_at_idx};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::{ops::Range, sync::Arc};

pub struct PeerGroup {
    /// The positions of its rows.
    pub rows: Range<u64>,
    /// The keys of a batch, and the row of that batch which is in this group.
    keys: Arc<[ArrayRef]>,
    key_row: usize,
}

impl PeerGroup {
    fn key(&self) -> Result<Vec<ScalarValue>> {
        get_row_at_idx(&self.keys, self.key_row)
    }
}

pub type PeerGroups = BoxStream<'static, Result<PeerGroup>>;

pub fn peer_groups(mut rows: BatchStream, order: Vec<PhysicalSortExpr>) -> PeerGroups {
    let groups = async_try_stream(|mut output| async move {
        let mut finder = RunFinder::default();
        let mut open: Option<PeerGroup> = None;
        let mut rows_read = 0;
        while let Some(batch) = rows.try_next().await? {
            let Runs { continued, started, keys } =
                finder.split(&batch, order.iter().map(|key| &key.expr))?;
            let keys = Arc::<[_]>::from(keys);
            if let Some(group) = &mut open {
                group.rows.end += continued as u64;
            }
            for run in started {
                let rows = rows_read + run.start as u64..rows_read + run.end as u64;
                let next = PeerGroup { rows, keys: keys.clone(), key_row: run.start };
                if let Some(complete) = open.replace(next) {
                    output.emit(complete).await;
                }
            }
            rows_read += batch.num_rows() as u64;
        }
        if let Some(last) = open {
            output.emit(last).await;
        }
        Ok(())
    });
    groups.boxed()
}

/// Adjacent rows that have the same frame.
pub struct SharedFrame {
    pub frame: Range<u64>,
    pub row_count: u64,
}

pub type Frames = BoxStream<'static, Result<SharedFrame>>;

/// The frames of a partition of `count` rows. `read` gives those rows, each time from the first.
pub fn frames(
    definition: &WindowFrame,
    order: &[PhysicalSortExpr],
    count: u64,
    read: impl Fn() -> BatchStream,
) -> Result<Frames> {
    if definition.units == WindowFrameUnits::Rows {
        return Ok(row_frames(
            steps(&definition.start_bound)?,
            steps(&definition.end_bound)?,
            count,
        ));
    }
    let edge = |bound: &WindowFrameBound, side| Edge {
        bound: bound.clone(),
        units: definition.units,
        side,
        options: order.iter().map(|key| key.options).collect(),
        count,
        ahead: peer_groups(read(), order.to_vec()),
        next: None,
        groups_passed: 0,
        position: 0,
    };
    let mut start = edge(&definition.start_bound, Side::Start);
    let mut end = edge(&definition.end_bound, Side::End);
    let mut groups = peer_groups(read(), order.to_vec());
    let frames = async_try_stream(|mut output| async move {
        let mut number = 0;
        while let Some(group) = groups.try_next().await? {
            let frame = start.move_for(&group, number).await?..end.move_for(&group, number).await?;
            output.emit(SharedFrame { frame, row_count: group.rows.end - group.rows.start }).await;
            number += 1;
        }
        Ok(())
    });
    Ok(frames.boxed())
}

/// As a number of steps from a row, this is beyond the end of any partition.
pub const UNBOUNDED: i128 = u64::MAX as i128;

/// Frames whose first and last rows are so many steps after the current one.
pub fn row_frames(first: i128, last: i128, count: u64) -> Frames {
    let frame_of = move |row: u64| {
        let position = |steps: i128| (i128::from(row) + steps).clamp(0, count.into()) as u64;
        Ok(SharedFrame { frame: position(first)..position(last + 1), row_count: 1 })
    };
    stream::iter((0..count).map(frame_of)).boxed()
}

/// How many rows or groups after the current one a bound of `ROWS` or `GROUPS` is.
pub fn steps(bound: &WindowFrameBound) -> Result<i128> {
    let distance = |value: &ScalarValue| match value {
        _ if value.is_null() => Ok(UNBOUNDED),
        ScalarValue::UInt64(Some(steps)) => Ok(i128::from(*steps)),
        other => internal_err!("{other} is not a number of rows or groups"),
    };
    match bound {
        WindowFrameBound::Preceding(value) => distance(value).map(|steps| -steps),
        WindowFrameBound::CurrentRow => Ok(0),
        WindowFrameBound::Following(value) => distance(value),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Start,
    End,
}

/// One edge of a frame of `RANGE` or `GROUPS`.
struct Edge {
    bound: WindowFrameBound,
    units: WindowFrameUnits,
    side: Side,
    options: Vec<SortOptions>,
    /// The rows of the partition.
    count: u64,
    /// The groups that it has not passed are `next`, if that has been read, and then these.
    ahead: PeerGroups,
    next: Option<PeerGroup>,
    groups_passed: u64,
    /// How many rows are before it.
    position: u64,
}

impl Edge {
    /// Moves to where it is for the rows of `current`, which has `number` groups before it.
    async fn move_for(&mut self, current: &PeerGroup, number: u64) -> Result<u64> {
        let follows = matches!(self.bound, WindowFrameBound::Following(_));
        if self.bound.is_unbounded() {
            return Ok(if follows { self.count } else { 0 });
        }
        if self.units == WindowFrameUnits::Groups {
            let to_pass =
                i128::from(number) + steps(&self.bound)? + i128::from(self.side == Side::End);
            while i128::from(self.groups_passed) < to_pass && self.read_next().await? {
                self.pass_next();
            }
            return Ok(self.position);
        }
        let Some(target) = self.target_for(current)? else {
            // No key is beyond a value that overflows.
            self.position = if follows { self.count } else { self.position };
            return Ok(self.position);
        };
        while self.read_next().await?
            && let Some(next) = &self.next
        {
            let order = compare_rows(&next.key()?, &target, &self.options)?;
            if order.is_gt() || (order.is_eq() && self.side == Side::Start) {
                break;
            }
            self.pass_next();
        }
        Ok(self.position)
    }

    /// The key at this edge of the frame of `current`, or `None` if that overflows its type.
    fn target_for(&self, current: &PeerGroup) -> Result<Option<Vec<ScalarValue>>> {
        let key = current.key()?;
        let (distance, follows) = match &self.bound {
            WindowFrameBound::CurrentRow => return Ok(Some(key)),
            WindowFrameBound::Preceding(distance) => (distance, false),
            WindowFrameBound::Following(distance) => (distance, true),
        };
        let shift = |(value, options): (ScalarValue, &SortOptions)| {
            if value.is_null() {
                Some(value)
            } else if follows != options.descending {
                value.add_checked(distance).ok()
            } else if value.is_unsigned() && value < *distance {
                // DataFusion stops at zero here.
                value.sub(&value).ok()
            } else {
                value.sub_checked(distance).ok()
            }
        };
        Ok(key.into_iter().zip(&self.options).map(shift).collect())
    }

    /// Says whether there is a group left.
    async fn read_next(&mut self) -> Result<bool> {
        if self.next.is_none() && self.position < self.count {
            self.next = self.ahead.try_next().await?;
        }
        Ok(self.next.is_some())
    }

    fn pass_next(&mut self) {
        if let Some(group) = self.next.take() {
            self.position = self.position.max(group.rows.end);
            self.groups_passed += 1;
        }
    }
}
