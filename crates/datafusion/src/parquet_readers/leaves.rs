//! Finds the leaves of a file that some expressions use, and how passes may divide them.

use super::adapted::Expression;
use crate::field_path::FieldPath;
use crate::strands::{divisible_items, leaf_columns};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use std::{collections::HashMap, ops::Range, slice};

/// The leaves of a [strand](crate::strands), which one pass must read together.
pub type Strand = Vec<usize>;

/// The strands that `expressions` use of a file with these `columns`, in its order.
pub fn strands_used(expressions: &[Expression], columns: &[FieldRef]) -> Result<Vec<Strand>> {
    let columns = Node::all(columns, 0);
    // DataFusion's reader also goes by name, since an adapter need not renumber a column.
    let by_name: HashMap<_, _> = columns.iter().rev().map(|it| (&**it.field.name(), it)).collect();
    let mut is_used = vec![false; columns.last().map_or(0, |last| last.leaves.end)];
    for expression in expressions {
        expression.apply(|part| {
            // A column itself, a cast of one, or a field of one.
            let whole = part.children().first().map_or(part, |first| first);
            let column = whole.downcast_ref::<Column>().and_then(|it| by_name.get(it.name()));
            let Some(column) = column else { return Ok(TreeNodeRecursion::Continue) };
            if let Some(cast) = part.downcast_ref::<CastExpr>() {
                column.use_for_cast(cast.cast_type(), &mut is_used);
            } else if let Some(path) = FieldPath::of(part, None) {
                is_used[column.at(path.names()).leaves.clone()].fill(true);
            } else {
                return Ok(TreeNodeRecursion::Continue);
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
    }
    let mut strands = Vec::new();
    columns.iter().for_each(|column| column.add_strands(&[], &is_used, &mut strands));
    Ok(strands)
}

/// All the leaves of some strands, once each.
pub fn leaves_of(strands: &[Strand]) -> Vec<usize> {
    let mut leaves = strands.concat();
    leaves.sort_unstable();
    leaves.dedup();
    leaves
}

/// A column or a part of one.
struct Node<'a> {
    field: &'a FieldRef,
    leaves: Range<usize>,
    /// The fields of a struct, or the divisible items of a list or a map.
    children: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    fn all(fields: &'a [FieldRef], mut next_leaf: usize) -> Vec<Self> {
        let node = |field: &'a FieldRef| {
            let leaves = next_leaf..next_leaf + leaf_columns(slice::from_ref(field));
            next_leaf = leaves.end;
            let children = match field.data_type() {
                DataType::Struct(fields) => &fields[..],
                other => divisible_items(other).map_or(&[][..], slice::from_ref),
            };
            // A map's keys come before its values.
            let children = Self::all(children, leaves.end - leaf_columns(children));
            Self { field, leaves, children }
        };
        fields.iter().map(node).collect()
    }

    /// The field that these names lead to, as far as they lead through structs.
    fn at(&self, names: &[String]) -> &Self {
        let (DataType::Struct(_), [name, rest @ ..]) = (self.field.data_type(), names) else {
            return self;
        };
        let child = self.children.iter().find(|child| child.field.name() == name);
        child.map_or(self, |child| child.at(rest))
    }

    /// A cast of a struct takes fields by name, and has no use for the others.
    fn use_for_cast(&self, target: &DataType, is_used: &mut [bool]) {
        match (self.field.data_type(), target) {
            (DataType::Struct(_), DataType::Struct(wanted)) => self.use_fields(wanted, is_used),
            (DataType::List(_), DataType::List(item))
            | (DataType::LargeList(_), DataType::LargeList(item)) => {
                self.children[0].use_for_cast(item.data_type(), is_used);
            }
            _ => is_used[self.leaves.clone()].fill(true),
        }
    }

    fn use_fields(&self, wanted: &Fields, is_used: &mut [bool]) {
        let wanted: HashMap<_, _> = wanted.iter().rev().map(|it| (it.name(), it)).collect();
        let mut has_any = false;
        for child in &self.children {
            if let Some(target) = wanted.get(child.field.name()) {
                child.use_for_cast(target.data_type(), is_used);
                has_any = true;
            }
        }
        if !has_any {
            is_used[self.leaves.clone()].fill(true);
        }
    }

    /// `keys` are the leaves of the keys of the maps that this is within.
    fn add_strands(&self, keys: &[usize], is_used: &[bool], strands: &mut Vec<Strand>) {
        let own_end = self.children.first().map_or(self.leaves.end, |first| first.leaves.start);
        let leaves = Vec::from_iter(keys.iter().copied().chain(self.leaves.start..own_end));
        self.children.iter().for_each(|child| child.add_strands(&leaves, is_used, strands));
        if self.children.is_empty() && is_used[self.leaves.clone()].contains(&true) {
            strands.push(leaves);
        }
    }
}
