//! Splits a scan's projection into *inputs*, each of which one pass can read, and what is computed from those.
//!
//! Most expressions are inputs as they stand. DataFusion's reader then adapts and evaluates them just as it would in one pass.

use crate::field_path::FieldPath;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, LambdaExpr};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use std::{collections::HashMap, sync::Arc};

type Expression = Arc<dyn PhysicalExpr>;

/// An expression of more columns than this is computed after the passes.
const MAX_COLUMNS_OF_AN_INPUT: usize = 32;

pub struct SplitProjection {
    pub inputs: Vec<ProjectionExpr>,
    /// For each input, the columns and fields of structs that it uses. Each is given as the names that lead to it.
    pub paths: Vec<Vec<Vec<String>>>,
    /// The projection, over the inputs.
    pub output: ProjectionExprs,
}

impl SplitProjection {
    /// `has_adapter` says that the user's code rewrites expressions for each file, and so must see them whole.
    pub fn of(projection: &ProjectionExprs, table: &Schema, has_adapter: bool) -> Result<Self> {
        let mut found =
            Inputs { table, inputs: Vec::new(), paths: Vec::new(), seen: HashMap::new() };
        let output = projection.clone().try_map_exprs(|expression| {
            let paths = paths_in(&expression, table)?;
            // A lambda's variables are numbered after the columns of its batch, so that must not get wider.
            let must_stay_whole =
                has_adapter || expression.exists(|it| Ok(it.is::<LambdaExpr>()))?;
            if must_stay_whole || paths.len() <= MAX_COLUMNS_OF_AN_INPUT {
                found.add(expression, &paths)
            } else {
                found.add_columns_of(expression)
            }
        })?;
        Ok(Self { inputs: found.inputs, paths: found.paths, output })
    }
}

struct Inputs<'a> {
    table: &'a Schema,
    inputs: Vec<ProjectionExpr>,
    paths: Vec<Vec<Vec<String>>>,
    /// What stands for each input that is just a column or a field.
    seen: HashMap<FieldPath, Expression>,
}

impl Inputs<'_> {
    /// Makes `expression` an input, and returns what stands for it.
    fn add(&mut self, expression: Expression, paths: &[FieldPath]) -> Result<Expression> {
        let own_path = path_of(&expression, self.table);
        if let Some(column) = own_path.as_ref().and_then(|path| self.seen.get(path)) {
            return Ok(column.clone());
        }
        let name = expression.return_field(self.table)?.name().clone();
        let column: Expression = Arc::new(Column::new(&name, self.inputs.len()));
        self.seen.extend(own_path.map(|path| (path, column.clone())));
        self.paths.push(paths.iter().map(|path| path.names_in(self.table)).collect());
        self.inputs.push(ProjectionExpr::new(expression, name));
        Ok(column)
    }

    /// Makes inputs of the columns and fields in `expression`, and returns it in terms of those.
    fn add_columns_of(&mut self, expression: Expression) -> Result<Expression> {
        let replaced = expression.transform_down(|part| {
            let Some(path) = path_of(&part, self.table) else { return Ok(Transformed::no(part)) };
            Ok(Transformed::new(self.add(part, &[path])?, true, TreeNodeRecursion::Jump))
        });
        Ok(replaced?.data)
    }
}

/// `None` unless it is a column, or a field that is reached through structs alone.
fn path_of(expression: &Expression, table: &Schema) -> Option<FieldPath> {
    FieldPath::of(expression, None).filter(|path| path.field(table).is_some())
}

/// With any repeats.
fn paths_in(expression: &Expression, table: &Schema) -> Result<Vec<FieldPath>> {
    let mut paths = Vec::new();
    expression.apply(|part| {
        let Some(path) = path_of(part, table) else { return Ok(TreeNodeRecursion::Continue) };
        paths.push(path);
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(paths)
}
